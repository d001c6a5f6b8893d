// Calling kernels from Python, and describing their parameters so that arguments can be checked.
#pragma once
#include <stddef.h>
#include <stdio.h>

#include <type_traits>
#include <utility>

#include "threads.h"

namespace emulator {

// A description is JSON: ["i", 4], ["*", bytes of what it points to], or for a struct
// ["{", bytes, [[name, offset, description], ...]].
static char description[1 << 16];
static int described;

template <class... Values>
void write(const char* format, Values... values) {
  described += snprintf(description + described, sizeof description - described, format, values...);
}

template <class T>
void describe() {
  if constexpr (std::is_same_v<const std::remove_pointer_t<T>, const void>) {
    write("[\"*\", 0]");
  } else if constexpr (std::is_pointer_v<T>) {
    using Item = std::remove_pointer_t<T>;
    write("[\"%s\", %zu]", std::is_class_v<Item> ? "&" : "*", sizeof(Item));
  } else {
    static_assert(std::is_arithmetic_v<T>, "the build describes each struct that is a parameter");
    const char* kind = std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "i" : "u";
    write("[\"%s\", %zu]", kind, sizeof(T));
  }
}

template <class... Parameters>
const char* describe_parameters(void (*)(Parameters...)) {
  described = 0;
  write("[");
  ((describe<Parameters>(), write(",")), ...);
  write("null]");
  return description;
}

static void** arguments;

template <class T>
T argument(int index) {
  T value;
  memcpy(&value, arguments[index], sizeof value);
  return value;
}

template <class... Parameters, size_t... index>
void call(void (*kernel)(Parameters...), std::index_sequence<index...>) {
  kernel(argument<Parameters>(index)...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
  call(kernel, std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

#define BEGIN_STRUCT(Name)                  \
  template <>                               \
  void emulator::describe<Name>() {         \
    using Struct = Name;                    \
    write("[\"{\", %zu, [", sizeof(Struct));

#define FIELD(name)                                         \
    write("[\"" #name "\", %zu, ", offsetof(Struct, name)); \
    describe<decltype(Struct::name)>();                     \
    write("],");

#define END_STRUCT    \
    write("null]]");  \
  }

#define EXPORT extern "C" __attribute__((visibility("default")))

#define EXPORT_KERNEL(name)                                                                  \
  EXPORT const char* describe_##name() { return emulator::describe_parameters(name); }       \
  EXPORT const char* launch_##name(unsigned blocks, unsigned threads, unsigned shared,       \
                                   uint64_t seed, void** arguments) {                        \
    emulator::arguments = arguments;                                                         \
    return emulator::launch([] { emulator::call(name); }, blocks, threads, shared, seed);    \
  }
