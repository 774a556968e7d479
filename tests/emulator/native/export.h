// Describes a kernel to Python: its signature, its launch bounds and a way to call it.
#pragma once

#include "runtime.h"

namespace emulator {

template <class T>
constexpr Parameter describe() {
  if constexpr (__is_same(T, void) || __is_same(T, char)) return {false, 'V', 0};
  else if constexpr (__is_class(T) || __is_union(T)) return {false, 'V', sizeof(T)};
  else if constexpr (__is_enum(T)) return {false, 'i', sizeof(T)};
  else if constexpr (__is_same(T, bool)) return {false, 'b', sizeof(T)};
  else if constexpr (T(0.5) != 0) return {false, 'f', sizeof(T)};
  else return {false, T(-1) < 0 ? 'i' : 'u', sizeof(T)};
}

template <class T>
constexpr Parameter parameter = describe<T>();
template <class T>
constexpr Parameter parameter<T*> = {true, describe<T>().kind, describe<T>().size};
template <class T>
constexpr Parameter parameter<const T*> = parameter<T*>;

template <auto kernel>
struct Export;

template <class... Types, void (*kernel)(Types...)>
struct Export<kernel> {
  // The spare entry keeps the array legal for a kernel without parameters.
  static constexpr Parameter parameters[] = {parameter<Types>..., {}};

  // Unlike function arguments, the elements of a braced list are evaluated in order.
  struct InOrder {
    InOrder(Types... arguments) { kernel(arguments...); }
  };

  static void call(const unsigned long long* slot) {
    InOrder{*reinterpret_cast<const Types*>(slot++)...};
  }

  static constexpr Kernel with_bounds(int max_threads = 1024, int /* min_blocks */ = 0) {
    return {call, parameters, sizeof...(Types), max_threads};
  }
};

}  // namespace emulator
