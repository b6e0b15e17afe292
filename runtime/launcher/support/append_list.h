// A list that only grows, so that launches can read it without a lock.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>

#include "runtime/launcher/support/process_mutex.h"

namespace tlc {

// Items never move. They are visited newest first.
template <typename Item>
class AppendList {
  struct Node {
    Node* next;
    Item item;
  };

 public:
  struct Iterator {
    Node* node;

    Item& operator*() const { return node->item; }
    void operator++() { node = node->next; }
    bool operator==(const Iterator&) const = default;
  };

  AppendList() = default;
  AppendList(const AppendList&) = delete;
  AppendList& operator=(const AppendList&) = delete;
  ~AppendList() {
    for (Node* node = newest_; node != nullptr;) delete std::exchange(node, node->next);
  }

  [[nodiscard]] Iterator begin() const { return {newest_.load(std::memory_order_acquire)}; }
  [[nodiscard]] Iterator end() const { return {nullptr}; }

  template <typename Predicate>
  [[nodiscard]] Item* find(Predicate is_wanted) const {
    for (Item& item : *this)
      if (is_wanted(item)) return &item;
    return nullptr;
  }

  // Threads that must add take turns, so no item is made twice.
  template <typename Predicate, typename Make>
  Item& find_or_add(Predicate is_wanted, Make make) {
    if (Item* found = find(is_wanted)) return *found;
    const std::scoped_lock lock(adding_);
    if (Item* found = find(is_wanted)) return *found;
    auto* node = new Node{newest_, make()};
    newest_.store(node, std::memory_order_release);
    return node->item;
  }

 private:
  std::atomic<Node*> newest_ = nullptr;
  ProcessMutex adding_;
};

}  // namespace tlc
