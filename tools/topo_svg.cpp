// Draws the machine's tree on the left, and on the right a column for each NIC with a mark for each
// location. Lines from locations to NICs would be unreadable on a large machine.
#include <algorithm>
#include <array>
#include <map>

#include "command.hpp"
#include "topo_view.hpp"

namespace farpoint::tools {
namespace {

using Kind = TopoItem::Kind;

constexpr int margin = 24;
constexpr int row_height = 28;
constexpr int indent = 26;
/// The width of a character of the monospace font at 12 px, rounded up.
constexpr double letter = 7.3;
constexpr const char* ink = "#1f2937";
constexpr const char* faint = "#5b6472";
constexpr const char* wire = "#9ca3af";

const char* colour_of(Kind kind) {
  // In the order of Kind.
  static constexpr std::array colours{ink, "#1d4ed8", faint, "#15803d", "#c2410c"};
  return colours.at(static_cast<std::size_t>(kind));
}

int width_of(const std::string& text) {
  return static_cast<int>(letter * static_cast<double>(escape(text).size()));
}

struct Row {
  const TopoItem* item;
  int x;
  int y;
  int parent_y;

  int name_end() const { return x + width_of(item->name) + 16; }
  int end() const { return name_end() + 8 + width_of(item->detail); }
};

class Picture {
 public:
  explicit Picture(const TopoView& view) : view_(view) {
    lay_out(view.root, margin, 0);
    for (const Row& row : rows_) width_ = std::max(width_, row.end() + margin);
    for (const Row& row : rows_) {
      if (row.item->kind != Kind::nic) continue;
      const int column = width_of(row.item->name) + 20;
      columns_[row.item->name] = width_ + column / 2;
      width_ += column;
    }
    width_ = std::max(width_ + margin, 480);
  }

  std::string draw() {
    draw_bands();
    for (const auto& [nic, x] : columns_) {
      line(fmt::format("M{} {}V{}", x, rows_[0].y + 12, y_ - row_height / 2), "#fdba74");
      text(x, rows_[0].y, nic, colour_of(Kind::nic), R"( text-anchor="middle" font-weight="bold")");
    }
    for (const Row& row : rows_) draw_branch(row);
    for (const Row& row : rows_) draw_row(row);
    draw_footer();
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="DejaVu Sans Mono, Menlo, monospace" font-size="12">)"
        "\n<title>NICs by location</title>\n"
        R"(<rect width="100%" height="100%" fill="white"/>)"
        "\n{2}</svg>\n",
        width_, y_ + margin / 2, body_);
  }

 private:
  void lay_out(const TopoItem& item, int x, int parent_y) {
    if (x == margin + indent && !item.children.empty()) y_ += 4;
    const int y = y_;
    rows_.push_back({&item, x, y, parent_y});
    y_ += row_height;
    for (const TopoItem& each : item.children) {
      lay_out(each, x + indent, y);
      if (x == margin) y_ += 6;
    }
  }

  void draw_bands() {
    for (auto first = rows_.begin() + 1; first != rows_.end();) {
      const auto next =
          std::find_if(first + 1, rows_.end(), [&](const Row& row) { return row.x == first->x; });
      box(first->x - 6, first->y - 16, width_ - margin / 2 - first->x,
          (next - 1)->y - first->y + 32, "#f3f4f6");
      first = next;
    }
  }

  void draw_branch(const Row& row) {
    if (row.parent_y == 0) return;
    line(fmt::format("M{} {}V{}H{}", row.x - indent + 12, row.parent_y + 10, row.y, row.x), wire);
  }

  void draw_row(const Row& row) {
    const TopoItem& item = *row.item;
    const bool plain = item.kind == Kind::bridge;
    box(row.x, row.y - 10, row.name_end() - row.x, 20, plain ? "#e2e5ea" : colour_of(item.kind));
    text(row.x + 8, row.y, item.name, plain ? ink : "white", plain ? "" : R"( font-weight="bold")");
    text(row.name_end() + 8, row.y, item.detail, faint);
    if (item.kind != Kind::cpu && item.kind != Kind::gpu) return;

    const NicChoice choice = view_.topology.choice(item.name);
    if (choice.preferred.empty()) return;
    line(fmt::format("M{} {}H{}", row.end() + 8, row.y, width_ - margin - 8), "#d9dce1");
    for (const std::string& nic : choice.preferred) preferred(columns_.at(nic), row.y, item.kind);
    for (const std::string& nic : choice.others) other(columns_.at(nic), row.y);
  }

  void draw_footer() {
    y_ += 6;
    preferred(margin + 8, y_, Kind::cpu);
    preferred(margin + 28, y_, Kind::gpu);
    text(margin + 44, y_, "preferred by this host or GPU memory", ink);
    other(margin + 340, y_);
    text(margin + 352, y_, "usable", ink);
    y_ += row_height;
    for (const TopoItem& nic : view_.left_out) {
      const std::string note = fmt::format("left out: {} ({})", nic.name, nic.detail);
      text(margin, y_, note, faint);
      width_ = std::max(width_, width_of(note) + 2 * margin);
      y_ += 18;
    }
  }

  void preferred(int x, int y, Kind kind) {
    body_ += fmt::format("<circle cx='{}' cy='{}' r='8' fill='{}'/>\n", x, y, colour_of(kind));
  }
  void other(int x, int y) {
    body_ += fmt::format("<circle cx='{}' cy='{}' r='4' fill='white' stroke='{}'/>\n", x, y, faint);
  }
  void box(int x, int y, int width, int height, const char* fill) {
    body_ += fmt::format("<rect x='{}' y='{}' width='{}' height='{}' rx='5' fill='{}'/>\n", x, y,
                         width, height, fill);
  }
  void line(const std::string& path, const char* stroke) {
    body_ += fmt::format("<path d='{}' fill='none' stroke='{}'/>\n", path, stroke);
  }
  void text(int x, int y, const std::string& words, const char* fill, const char* style = "") {
    if (words.empty()) return;
    body_ += fmt::format("<text x='{}' y='{}' fill='{}'{}>{}</text>\n", x, y + 4, fill, style,
                         markup_text(escape(words)));
  }

  const TopoView& view_;
  std::vector<Row> rows_;
  std::map<std::string, int> columns_;
  int width_ = 0;
  int y_ = margin + 4;
  std::string body_;
};

}  // namespace

std::string to_svg(const TopoView& view) { return Picture(view).draw(); }

}  // namespace farpoint::tools
