// Repeated blocks are shown once.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace onnxfit {

// Items with equal keys, in the order of each key's first item.
template <typename Item, typename Key>
std::vector<std::vector<const Item*>> grouped(const std::vector<Item>& items, Key key) {
  std::vector<std::vector<const Item*>> groups;
  std::map<std::string, size_t> positions;
  for (const Item& item : items) {
    const auto [entry, added] = positions.try_emplace(key(item), groups.size());
    if (added) groups.emplace_back();
    groups[entry->second].push_back(&item);
  }
  return groups;
}

}  // namespace onnxfit
