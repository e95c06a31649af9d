#include "target/cluster.hpp"

#include <functional>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/toml.hpp"

namespace weft {
namespace {

constexpr double kHighestRate = 1e24;

/// Reads a table's keys, each by its own function.
class Fields {
 public:
  using Read = std::function<void(const TomlEntry&)>;

  Fields& with(const std::string& key, bool is_required, Read read) {
    reads_[key] = std::move(read);
    if (is_required) required_.push_back(key);
    return *this;
  }
  Fields& number(const std::string& key, bool is_required, double& field, double least, double most) {
    return with(key, is_required, [&field, least, most](const TomlEntry& own) { field = own.number(least, most); });
  }
  Fields& count(const std::string& key, bool is_required, int64_t& field) {
    return with(key, is_required, [&field](const TomlEntry& own) { field = own.count(1, kMostRanks); });
  }
  Fields& size(const std::string& key, bool is_required, int64_t& field) {
    return with(key, is_required, [&field](const TomlEntry& own) {
      const std::string complaint = R"(must be a size, such as "80GiB")";
      field = own.value->is_integer() ? own.count(1, int64_t{1} << 60) : parse_bytes(own.text(complaint)).value_or(0);
      if (field == 0) own.reject(complaint);
    });
  }
  Fields& text(const std::string& key, std::string& field) {
    return with(key, false, [&field](const TomlEntry& own) { field = own.text("must be text in quotes"); });
  }

  void read(const TomlEntry& table) {
    const std::vector<std::string> known = transformed(reads_, [](const auto& own) { return own.first; });
    for (const TomlEntry& entry : table.entries()) {
      if (!reads_.contains(entry.key)) entry.reject_unknown(known);
      reads_.at(entry.key)(entry);
      std::erase(required_, entry.key);
    }
    if (!required_.empty())
      table.reject(fmt::format("has no {}; add it as jobs/clusters/h100.toml does", required_.front()));
  }

 private:
  std::map<std::string, Read> reads_;
  std::vector<std::string> required_;
};

Fields::Read into_curve(RateCurve& curve) {
  return [&curve](const TomlEntry& entry) {
    curve = {{}, {}};
    const std::string complaint = "must list [size, rate] pairs by ascending size, as [[512, 2e14], [4096, 7e14]]";
    for (const TomlEntry& pair : entry.items(complaint)) {
      const std::vector<TomlEntry> point = pair.items(complaint);
      if (point.size() != 2) pair.reject(complaint);
      const double size = point[0].number(1, 1e9);
      if (!curve.sizes.empty() && size <= curve.sizes.back()) pair.reject(complaint);
      curve.sizes.push_back(size);
      curve.rates.push_back(point[1].number(1e-3, kHighestRate));
    }
  };
}

Fields::Read into_rates(Cluster& cluster, DType dtype) {
  return [&cluster, dtype](const TomlEntry& table) {
    Rates& rates = cluster.rates[dtype];
    Fields()
        .number("peak", true, rates.peak, 1, kHighestRate)
        .with("products", true, into_curve(rates.products))
        .with("attention", true, into_curve(rates.attention))
        .with("head_width", false, into_curve(rates.head_width))
        .number("attention_dropout", false, rates.attention_dropout, 1e-3, 1)
        .number("bandwidth", true, rates.bandwidth, 1, kHighestRate)
        .with("ops", false,
              [&](const TomlEntry& ops) {
                for (const TomlEntry& op : ops.entries()) rates.op_bandwidths[op.key] = op.number(1, kHighestRate);
              })
        .read(table);
  };
}

void read_node(const TomlEntry& table, Cluster& cluster) {
  Fields()
      .count("ranks", false, cluster.node_ranks)
      .count("cores", true, cluster.node_cores)
      .size("memory", true, cluster.node_memory)
      .read(table);
}

void read_device(const TomlEntry& table, Cluster& cluster) {
  Fields()
      .with("kind", true,
            [&](const TomlEntry& own) {
              const std::string complaint = R"(must be "cpu" or "cuda")";
              const std::string kind = own.text(complaint);
              if (kind != "cpu" && kind != "cuda") own.reject(complaint);
              cluster.device = kind == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu;
            })
      .size("memory", false, cluster.gpu_memory)
      .number("capability", false, cluster.capability, 8, 100)
      .number("launch_seconds", false, cluster.launch_seconds, 0, 1)
      .number("jitter", false, cluster.jitter, 0, 1)
      .number("interference", false, cluster.interference, 0, 1)
      .number("fp8_speedup", false, cluster.fp8_speedup, 0.1, 4)
      .number("product_scaling", false, cluster.product_scaling, 0, 1)
      .number("bandwidth_scaling", false, cluster.bandwidth_scaling, 0, 1)
      .number("offload_bandwidth", false, cluster.offload_bandwidth, 1, kHighestRate)
      .number("host_bandwidth", false, cluster.host_bandwidth, 1, kHighestRate)
      .read(table);
  if (cluster.has_gpus() != (cluster.gpu_memory > 0))
    table.reject(cluster.has_gpus() ? "has no memory; add one GPU's"
                                    : "has a memory, but CPUs share their node's; remove it");
}

void read_network(const TomlEntry& list, Cluster& cluster) {
  constexpr size_t kMostLevels = 16;
  for (const TomlEntry& table : list.items("must be a list of levels; start each with a line [[network]]")) {
    NetworkLevel level{fmt::format("level {}", cluster.network.size() + 1)};
    Fields()
        .text("name", level.name)
        .count("ranks", false, level.ranks)
        .number("alpha", true, level.link.alpha, 0, 1e3)
        .number("beta", true, level.link.beta, 0, 1)
        .read(table);
    const int64_t inner = cluster.network.empty() ? 1 : cluster.network.back().ranks;
    if (inner == 0 || level.ranks % inner != 0)
      table.reject("must join a multiple of the ranks of the level before it; list the levels from the innermost out");
    if (cluster.network.size() == kMostLevels) table.reject(fmt::format("has over {} levels; merge some", kMostLevels));
    cluster.network.push_back(level);
  }
}

void read_efficiency(const TomlEntry& table, Efficiency& efficiency) {
  Fields()
      .number("products", false, efficiency.products, 1e-3, 1e3)
      .number("attention", false, efficiency.attention, 1e-3, 1e3)
      .number("bandwidth", false, efficiency.bandwidth, 1e-3, 1e3)
      .number("network", false, efficiency.network, 1e-3, 1e3)
      .number("overlap", false, efficiency.overlap, 0, 1)
      .read(table);
}

std::string curve_text(const RateCurve& curve) {
  std::vector<std::string> points;
  points.reserve(curve.sizes.size());
  for (size_t i = 0; i < curve.sizes.size(); ++i)
    points.push_back(fmt::format("[{:.0f}, {:.4g}]", curve.sizes[i], curve.rates[i]));
  return "[" + join(points, ", ") + "]";
}

}  // namespace

double RateCurve::at(double size) const {
  if (size <= sizes.front()) return rates.front() * size / sizes.front();
  if (size >= sizes.back()) return rates.back();
  const auto high = static_cast<size_t>(std::ranges::lower_bound(sizes, size) - sizes.begin());
  const double share = (1 / size - 1 / sizes[high]) / (1 / sizes[high - 1] - 1 / sizes[high]);
  return 1 / (share / rates[high - 1] + (1 - share) / rates[high]);
}

Cluster parse_cluster(const std::string& text, const Path& file) {
  const toml::table root = parse_toml(text, file);
  const TomlEntry whole{"the profile", &root, {1, 1}, &file};
  Cluster cluster;
  cluster.name = file.stem().string();
  cluster.place = file.string();
  Fields()
      .text("name", cluster.name)
      .with("measured", false, [&](const TomlEntry& own) { cluster.is_measured = own.flag(); })
      .with("node", true, [&](const TomlEntry& own) { read_node(own, cluster); })
      .with("device", true, [&](const TomlEntry& own) { read_device(own, cluster); })
      .with("fp32", false, into_rates(cluster, DType::kF32))
      .with("bf16", false, into_rates(cluster, DType::kBF16))
      .with("network", true, [&](const TomlEntry& own) { read_network(own, cluster); })
      .with("efficiency", false, [&](const TomlEntry& own) { read_efficiency(own, cluster.efficiency); })
      .read(whole);
  if (cluster.has_gpus() && cluster.node_ranks == 0) whole.reject("has no node.ranks; give the GPUs of a node");
  return cluster;
}

Cluster read_cluster(const Path& file) {
  if (!file.has_parent_path() && !file.has_extension() && (!is_present(file) || is_folder(file))) {
    const std::map<std::string, const char*> shipped{
#include "clusters.inc"
    };
    if (shipped.contains(file.string())) return parse_cluster(shipped.at(file.string()), file);
    refuse("--cluster {} is neither a file nor a shipped profile; use {}, or a file from weft-probe",
           excerpt(file.string()), alternatives(transformed(shipped, [](const auto& own) { return own.first; })));
  }
  return parse_cluster(read_text_file(file, "the cluster's profile", kMostProfileBytes), file);
}

std::string to_toml(const Cluster& cluster) {
  std::string text =
      fmt::format("name = {}\nmeasured = {}\n\n[node]\n", toml_string(cluster.name), cluster.is_measured);
  if (cluster.node_ranks > 0) text += fmt::format("ranks = {}\n", cluster.node_ranks);
  text += fmt::format("cores = {}\nmemory = {}\n\n[device]\n", cluster.node_cores, cluster.node_memory);
  text +=
      cluster.has_gpus()
          ? fmt::format(
                "kind = \"cuda\"\nmemory = {}\ncapability = {:.1f}\nhost_bandwidth = {:.4g}\ninterference = {:.3f}\n",
                cluster.gpu_memory, cluster.capability, cluster.host_bandwidth, cluster.interference)
          : fmt::format("kind = \"cpu\"\nproduct_scaling = {:.3f}\nbandwidth_scaling = {:.3f}\n",
                        cluster.product_scaling, cluster.bandwidth_scaling);
  text += fmt::format("launch_seconds = {:.3g}\njitter = {:.3f}\noffload_bandwidth = {:.4g}{}\n",
                      cluster.launch_seconds, cluster.jitter, cluster.offload_bandwidth,
                      cluster.has_gpus() ? "" : "  # the disk's, which is not measured");
  for (const auto& [dtype, rates] : cluster.rates) {
    text += fmt::format(
        "\n[{}]\npeak = {:.4g}\nproducts = {}\nattention = {}\nhead_width = {}\nattention_dropout = {:.3f}\n"
        "bandwidth = {:.4g}\n",
        to_string(dtype), rates.peak, curve_text(rates.products), curve_text(rates.attention),
        curve_text(rates.head_width), rates.attention_dropout, rates.bandwidth);
    for (const auto& [op, rate] : rates.op_bandwidths) text += fmt::format("ops.{} = {:.4g}\n", op, rate);
  }
  for (const NetworkLevel& level : cluster.network) {
    text +=
        fmt::format("\n[[network]]\nname = {}\n{}alpha = {:.3g}\nbeta = {:.4g}\n", toml_string(level.name),
                    level.ranks > 0 ? fmt::format("ranks = {}\n", level.ranks) : "", level.link.alpha, level.link.beta);
  }
  const Efficiency& own = cluster.efficiency;
  return text +
         fmt::format("\n[efficiency]\nproducts = {}\nattention = {}\nbandwidth = {}\nnetwork = {}\noverlap = {}\n",
                     own.products, own.attention, own.bandwidth, own.network, own.overlap);
}

}  // namespace weft
