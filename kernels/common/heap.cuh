// A binary heap for one thread, with the item that `precedes` all others first.
#pragma once
#include "common/common.cuh"

template <class Item, class Order>
struct Heap {
  Item* items;
  int count;
  Order precedes;

  DEVICE void push(Item item) {
    int hole = count++;
    while (hole > 0 && precedes(item, items[(hole - 1) / 2])) {
      items[hole] = items[(hole - 1) / 2];
      hole = (hole - 1) / 2;
    }
    items[hole] = item;
  }

  DEVICE Item pop() {
    const Item first = items[0];
    const Item last = items[--count];
    i64 hole = 0;
    for (i64 child = 1; child < count; child = 2 * hole + 1) {
      child += child + 1 < count && precedes(items[child + 1], items[child]);
      if (!precedes(items[child], last)) break;
      items[hole] = items[child];
      hole = child;
    }
    items[hole] = last;
    return first;
  }
};
