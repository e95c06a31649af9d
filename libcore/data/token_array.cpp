#include "data/token_array.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

using namespace std::string_view_literals;

constexpr const char* kRole = "the token file";

[[noreturn]] void refuse_as_cut(const File& file) {
  refuse("{}: is cut short, or its header is damaged; copy it again", file.path().string());
}

template <class Number>
Number number_at(const File& file, int64_t offset) {
  if (offset + static_cast<int64_t>(sizeof(Number)) > file.size()) refuse_as_cut(file);
  Number number{};
  file.read_at(offset, sizeof number, &number);
  return number;
}

std::string start_of(const File& file, int64_t most) {
  std::string start(std::min(file.size(), most), '\0');
  file.read_at(0, std::ssize(start), start.data());
  return start;
}

/// The index has its header, each sequence's length and offset, and each document's first sequence.
TokenLayout megatron_layout(const Path& index_path, const Path& tokens) {
  constexpr int64_t kHeaderBytes = 34;
  const File index = File::open_input(index_path, "Megatron's index");
  if (start_of(index, 9) != "MMIDIDX\0\0"sv || number_at<uint64_t>(index, 9) != 1)
    refuse("{}: is not a Megatron index of version 1; write it again with --dataset-impl mmap", index_path.string());
  const std::map<int, std::pair<int64_t, bool>> kinds{{1, {1, false}}, {2, {1, true}}, {3, {2, true}},
                                                      {4, {4, true}},  {5, {8, true}}, {8, {2, false}}};
  const auto kind = kinds.find(number_at<uint8_t>(index, 17));
  if (kind == kinds.end())
    refuse("{}: its tokens are not whole numbers; give a dataset of token ids", index_path.string());
  const auto sequences = number_at<int64_t>(index, 18);
  if (sequences < 0 || sequences > index.size() / 12) refuse_as_cut(index);
  const auto [width, is_signed] = kind->second;
  const int64_t documents = std::max<int64_t>(1, number_at<int64_t>(index, 26)) - 1;
  TokenLayout layout{tokens, "Megatron", 0, 0, width, is_signed, documents};
  if (sequences == 0) return layout;
  const auto last_start = number_at<int64_t>(index, kHeaderBytes + 12 * sequences - 8);
  const auto last_length = number_at<int32_t>(index, kHeaderBytes + 4 * sequences - 4);
  if (last_start < 0 || last_length < 0 || last_start > INT64_MAX / 2) refuse_as_cut(index);
  layout.count = last_start / layout.width + last_length;
  return layout;
}

/// What follows the key in the header's dictionary.
std::string_view value_after(std::string_view header, std::string_view key) {
  header.remove_prefix(std::min(header.find(key), header.size()));
  return header.substr(std::min(header.size(), header.find_first_not_of(": '\"", key.size())));
}

TokenLayout npy_layout(const File& file) {
  const bool is_first_version = number_at<uint8_t>(file, 6) == 1;
  const int64_t body =
      is_first_version ? 10 + number_at<uint16_t>(file, 8) : 12 + int64_t{number_at<uint32_t>(file, 8)};
  const std::string header = start_of(file, std::min<int64_t>(body, 1 << 16));
  const std::string_view kind = value_after(header, "descr").substr(0, 4);
  const bool is_whole = kind.size() == 4 && (kind[0] == '<' || kind[0] == '|') && (kind[1] == 'u' || kind[1] == 'i') &&
                        "1248"sv.find(kind[2]) != std::string_view::npos && (kind[3] == '\'' || kind[3] == '"');
  const std::string_view shape = value_after(header, "shape");
  if (!is_whole || !value_after(header, "fortran_order").starts_with("False") || !shape.starts_with('('))
    refuse("{}: is not an array of little-endian whole numbers in C's order; save it as numpy.uint16 or uint32",
           file.path().string());
  TokenLayout layout{file.path(), "NumPy", body, 1, kind[2] - '0', kind[1] == 'i'};
  for (const std::string& size : split(shape.substr(1, shape.find(')') - 1), ", ")) {
    const int64_t own = size.empty() ? 1 : parse_count(size).value_or(-1);
    if (own < 0 || (own > 0 && layout.count > file.size() / own)) refuse_as_cut(file);
    layout.count *= own;
  }
  return layout;
}

bool has_ending_of_pair(const Path& path) { return path.extension() == ".bin" || path.extension() == ".idx"; }

}  // namespace

std::optional<MegatronPair> megatron_pair(const Path& path) {
  const bool is_of_pair = has_ending_of_pair(path);
  const std::string shared = is_of_pair ? Path(path).replace_extension().string() : path.string();
  if (path.extension() == ".idx" || ((is_of_pair || !is_present(path)) && is_present(shared + ".idx")))
    return MegatronPair{shared + ".bin", shared + ".idx"};
  return std::nullopt;
}

std::optional<TokenLayout> foreign_layout(const Path& path) {
  constexpr int64_t kLlmcHeaderBytes = 1024;
  if (const std::optional<MegatronPair> pair = megatron_pair(path)) return megatron_layout(pair->index, pair->tokens);
  const File file = File::open_input(path, "the data");
  const std::string start = start_of(file, 8);
  if (start.starts_with("\x93NUMPY")) return npy_layout(file);
  // GPT-2's shards and Llama 3's: a date, a version, and a count.
  const std::array<int32_t, 2> marks =
      start.size() == 8 ? number_at<std::array<int32_t, 2>>(file, 0) : std::array{0, 0};
  if (marks == std::array{20240520, 1} || marks == std::array{20240801, 7})
    return TokenLayout{path, "llm.c", kLlmcHeaderBytes, number_at<uint32_t>(file, 8), marks[1] == 1 ? 2 : 4};
  if (lower_case(path.extension().string()) == ".npy")
    refuse(
        "{}: has no NumPy header, which would say how wide its ids are; read it with numpy.fromfile, and write it "
        "with numpy.save",
        path.string());
  if (has_ending_of_pair(path))
    refuse("{}: has neither llm.c's header nor a Megatron .idx beside it; add the index, or save the ids as .npy",
           path.string());
  return std::nullopt;
}

TokenArray::TokenArray(TokenLayout layout)
    : layout_(std::move(layout)), file_(layout_.file, FileSample::of(File::open_input(layout_.file, kRole))) {
  const int64_t size = sample().size;
  const auto holds = [&](int64_t offset, int64_t count, int64_t width) {
    return offset >= 0 && offset <= size && count >= 0 && count <= (size - offset) / width;
  };
  if (!holds(layout_.offset, layout_.count, layout_.width) ||
      (layout_.ends_offset != 0 && !holds(layout_.ends_offset, layout_.documents.value(), sizeof(int64_t))))
    refuse_as_cut(File::open_input(layout_.file, kRole));
}

int64_t TokenArray::end_of_document(int64_t document) const {
  int64_t end = 0;
  std::memcpy(&end, file_.read(layout_.ends_offset + document * int64_t{sizeof end}, sizeof end).data(), sizeof end);
  return end;
}

std::vector<int32_t> TokenArray::read(int64_t first, int64_t count, int64_t vocabulary) const {
  std::vector<int32_t> ids(std::clamp<int64_t>(layout_.count - first, 0, count));
  const std::string bytes = file_.read(layout_.offset + first * layout_.width, std::ssize(ids) * layout_.width);
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * layout_.width], layout_.width);
    const int64_t spare = 64 - 8 * layout_.width;
    const int64_t id = layout_.is_signed ? static_cast<int64_t>(bits << spare) >> spare : static_cast<int64_t>(bits);
    if (id < 0 || id >= vocabulary) {
      refuse("{}: token {} is {}, outside the model's vocabulary, 0 to {}; tokenize with this model's tokenizer",
             layout_.file.string(), with_commas(first + i), id, vocabulary - 1);
    }
    ids[i] = static_cast<int32_t>(id);
  }
  return ids;
}

}  // namespace weft
