#include "io/hdf5.hpp"

#include <hdf5.h>

#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

/// The deepest entry of HDF5's error stack, which names the cause.
std::string last_hdf5_error() {
  std::string cause;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* out) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(out) = error->desc;
    return 0;
  };
  if (H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause) < 0) return "no reason given";
  return cause;
}

template <class Result>
Result checked(Result result, std::string_view doing) {
  if (result >= 0) return result;
  const std::string cause = last_hdf5_error();
  // That is how HDF5 tells of a system call that failed.
  constexpr std::string_view kMark = "error message = '";
  const size_t mark = cause.find(kMark);
  if (mark == std::string::npos) fail("HDF5 cannot {}: {}", doing, excerpt(cause));
  const size_t words = mark + kMark.size();
  throw IoError(fmt::format("HDF5 cannot {}: {}", doing, cause.substr(words, cause.find('\'', words) - words)));
}

class Handle {
 public:
  Handle(hid_t id, std::string_view doing) : id_(checked(id, doing)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&&) = delete;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

Handle file_access() {
  checked(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr), "silence its own messages");
  Handle access(H5Pcreate(H5P_FILE_ACCESS), "make a property list");
  checked(H5Pset_file_locking(access, false, true), "turn locking off");
  return access;
}

Handle space_of(const Shape& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return {H5Screate_simple(count_of(sizes), sizes.data(), nullptr), "describe a shape"};
}

Handle open_dataset(hid_t file, const std::string& name) {
  return {H5Dopen2(file, name.c_str(), H5P_DEFAULT), "open " + name};
}

Handle create_dataset(hid_t file, const std::string& name, hid_t type, const Shape& shape) {
  const std::string doing = "create " + name;
  const Handle links(H5Pcreate(H5P_LINK_CREATE), doing);
  checked(H5Pset_create_intermediate_group(links, 1), doing);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), doing);
  checked(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY), doing);
  checked(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER), doing);
  checked(H5Pset_obj_track_times(creation, false), doing);
  return {H5Dcreate2(file, name.c_str(), type, space_of(shape), links, creation, H5P_DEFAULT), doing};
}

hid_t unsigned_type(int64_t width) {
  if (width == 1) return H5T_STD_U8LE;
  return width == 2 ? H5T_STD_U16LE : (width == 4 ? H5T_STD_U32LE : H5T_STD_U64LE);
}

/// No file can have this name, as HDF5 requires of one that is in memory.
constexpr const char* kInMemory = "/dev/null/weft";

Handle memory_access() {
  Handle access = file_access();
  checked(H5Pset_fapl_core(access, 1 << 16, false), "keep a file in memory");
  return access;
}

/// Has HDF5 keep the file's bytes in `bytes`.
H5FD_file_image_callbacks_t kept_in(std::string& bytes) {
  H5FD_file_image_callbacks_t calls{};
  calls.image_realloc = [](void* /*old*/, size_t size, H5FD_file_image_op_t /*why*/, void* own) -> void* {
    try {
      static_cast<std::string*>(own)->resize(size);
      return static_cast<std::string*>(own)->data();
    } catch (const std::exception&) {
      return nullptr;
    }
  };
  calls.image_free = [](void* /*image*/, H5FD_file_image_op_t /*why*/, void* /*own*/) { return 0; };
  calls.udata_copy = [](void* own) { return own; };
  calls.udata_free = [](void* /*own*/) { return 0; };
  calls.udata = &bytes;
  return calls;
}

hid_t create_file(const char* name, hid_t access) {
  // From the 1.8 format on, HDF5 checksums its own metadata.
  checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), "create the file");
  return checked(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access), "create the file");
}

}  // namespace

Hdf5File Hdf5File::open(const Path& path) {
  return Hdf5File(checked(H5Fopen(path.c_str(), H5F_ACC_RDONLY, file_access()), "open it"));
}

Hdf5File Hdf5File::open_start(std::string_view bytes) {
  const Handle access = memory_access();
  std::string copy(bytes);
  checked(H5Pset_file_image(access, copy.data(), copy.size()), "open it");
  hbool_t is_cut_short = true;
  checked(H5Pset(access, "skip_eof_check", &is_cut_short), "open it");
  return Hdf5File(checked(H5Fopen(kInMemory, H5F_ACC_RDONLY, access), "open it"));
}

Hdf5File Hdf5File::create(const Path& path) { return Hdf5File(create_file(path.c_str(), file_access())); }

std::string Hdf5File::start_of(int64_t metadata_bytes, const std::function<void(const Hdf5File&)>& add) {
  const char* doing = "lay out the file";
  std::string bytes;
  const Handle access = memory_access();
  H5FD_file_image_callbacks_t calls = kept_in(bytes);
  checked(H5Pset_file_image_callbacks(access, &calls), doing);
  checked(H5Pset_meta_block_size(access, metadata_bytes), doing);
  checked(H5Pset_small_data_block_size(access, 0), doing);
  checked(H5Pset_alignment(access, 1, sizeof(float)), doing);
  Hdf5File file(create_file(kInMemory, access));
  add(file);
  file.close();
  return bytes;
}

Hdf5File::Hdf5File(Hdf5File&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}

Hdf5File::~Hdf5File() {
  if (id_ >= 0) H5Fclose(id_);
}

void Hdf5File::close() { checked(H5Fclose(std::exchange(id_, H5I_INVALID_HID)), "finish the file"); }

void Hdf5File::add_group(const std::string& name) const {
  const Handle creation(H5Pcreate(H5P_GROUP_CREATE), "create " + name);
  checked(H5Pset_obj_track_times(creation, false), "create " + name);
  const Handle group(H5Gcreate2(id_, name.c_str(), H5P_DEFAULT, creation, H5P_DEFAULT), "create " + name);
}

void Hdf5File::add_tensor(const std::string& name, const Shape& shape) const {
  create_dataset(id_, name, H5T_IEEE_F32LE, shape);
}

void Hdf5File::add_unsigned(const std::string& name, int64_t width, int64_t count) const {
  create_dataset(id_, name, unsigned_type(width), {count});
}

int64_t Hdf5File::unsigned_width(const std::string& name) const {
  const Handle type(H5Dget_type(open_dataset(id_, name)), "get a type");
  for (const int64_t width : {2, 4, 8}) {
    if (checked(H5Tequal(type, unsigned_type(width)), "compare types") > 0) return width;
  }
  fail("{} does not hold unsigned numbers", name);
}

void Hdf5File::add_text(const std::string& name, const std::string& text) const {
  const Handle dataset = create_dataset(id_, name, H5T_STD_U8LE, {std::ssize(text)});
  if (!text.empty())
    checked(H5Dwrite(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data()), "write " + name);
}

void Hdf5File::add_attribute(const std::string& object, const std::string& name, uint64_t value) const {
  const std::string doing = "write the " + name + " of " + object;
  const Handle owner(H5Oopen(id_, object.c_str(), H5P_DEFAULT), doing);
  const Handle attribute(H5Acreate2(owner, name.c_str(), H5T_STD_U64LE, space_of({}), H5P_DEFAULT, H5P_DEFAULT), doing);
  checked(H5Awrite(attribute, H5T_NATIVE_UINT64, &value), doing);
}

int64_t Hdf5File::offset_of(const std::string& name) const {
  const haddr_t offset = H5Dget_offset(open_dataset(id_, name));
  if (offset == HADDR_UNDEF) fail("{} is compressed or in chunks; undo that with h5repack -f NONE -l CONTI", name);
  return static_cast<int64_t>(offset);
}

Shape Hdf5File::shape(const std::string& name) const {
  const Handle space(H5Dget_space(open_dataset(id_, name)), "get a shape");
  std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space), "get a shape"));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr), "get a shape");
  return {sizes.begin(), sizes.end()};
}

bool Hdf5File::holds_floats(const std::string& name) const {
  return checked(H5Tequal(Handle(H5Dget_type(open_dataset(id_, name)), "get a type"), H5T_IEEE_F32LE),
                 "compare types") > 0;
}

bool Hdf5File::has_attribute(const std::string& object, const std::string& name) const {
  return checked(H5Aexists_by_name(id_, object.c_str(), name.c_str(), H5P_DEFAULT), "look at " + object) > 0;
}

std::string Hdf5File::text(const std::string& name, int64_t most_bytes) const {
  const Shape sizes = shape(name);
  if (sizes.size() != 1 || sizes[0] < 0 || sizes[0] > most_bytes)
    fail("{} is not text of at most {}", name, format_bytes(most_bytes));
  std::string text(sizes[0], '\0');
  checked(H5Dread(open_dataset(id_, name), H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data()),
          "read " + name);
  return text;
}

uint64_t Hdf5File::attribute(const std::string& object, const std::string& name) const {
  const std::string doing = "read the " + name + " of " + object;
  const Handle attribute(H5Aopen_by_name(id_, object.c_str(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT), doing);
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute), doing)) != 1)
    fail("the {} of {} is not one number", name, object);
  uint64_t value = 0;
  checked(H5Aread(attribute, H5T_NATIVE_UINT64, &value), doing);
  return value;
}

}  // namespace weft
