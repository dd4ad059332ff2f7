#pragma once

// What both floors' native methods share. They trust their arguments: the Java side checks them,
// and keeps each object alive for the length of a call.

#include <jni.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "farpoint/base/error.hpp"

#define FARPOINT_NATIVE(result, name, ...)                                                  \
  extern "C" JNIEXPORT result JNICALL Java_io_farpoint_##name([[maybe_unused]] JNIEnv* env, \
                                                              jclass __VA_OPT__(, ) __VA_ARGS__)

namespace farpoint::java {

/// Looked up once, when the library is loaded.
struct Symbols {
  JavaVM* vm;
  jclass library;
  jmethodID make_exception;
  jfieldID buffer_address;
};
extern Symbols symbols;

/// This thread's environment. One of Farpoint's own threads is attached until it ends. Null once
/// the JVM is going down.
JNIEnv* attached();

/// A native object that Java owns, and frees with `Library.free`.
struct Box {
  virtual ~Box() = default;
};

template <class T>
struct Boxed final : Box {
  explicit Boxed(T made) : value(std::move(made)) {}
  T value;
};

inline jlong to_java(Box* box) { return reinterpret_cast<jlong>(box); }

template <class T>
T& from_java(jlong pointer) {
  return *static_cast<T*>(reinterpret_cast<Box*>(pointer));
}

template <class T>
jlong box(T value) {
  return to_java(new Boxed<T>(std::move(value)));
}

template <class T>
T& unbox(jlong pointer) {
  return from_java<Boxed<T>>(pointer).value;
}

/// Turns the exception in flight into a pending FarpointException.
void throw_to_java(JNIEnv* env) noexcept;

template <class Body>
auto guarded(JNIEnv* env, Body body) noexcept {
  try {
    return body();
  } catch (...) {
    throw_to_java(env);
    return decltype(body())();
  }
}

/// Part of a direct buffer, or without one the bytes at the address `offset`. It reads the field
/// that GetDirectBufferAddress would, without that call's two changes of thread state.
inline std::span<std::byte> bytes_of(JNIEnv* env, jobject buffer, jlong offset, jlong size) {
  const jlong base = buffer != nullptr ? env->GetLongField(buffer, symbols.buffer_address) : 0;
  return {reinterpret_cast<std::byte*>(base + offset), static_cast<std::size_t>(size)};
}

/// Text crosses as UTF-8 in byte arrays, since JNI's own strings are in another encoding.
std::string text_of(JNIEnv* env, jbyteArray array);
jbyteArray to_array(JNIEnv* env, std::span<const std::byte> bytes);

/// Reads what io.farpoint.internal.Fields wrote.
class Reader {
 public:
  Reader(JNIEnv* env, jbyteArray array) : bytes_(text_of(env, array)) {}
  std::int64_t number();
  bool flag() { return number() != 0; }
  std::string text();

 private:
  std::string bytes_;
  std::size_t next_ = 0;
};

/// Writes what io.farpoint.internal.Fields reads.
class Writer {
 public:
  Writer& number(std::uint64_t value);
  Writer& text(std::string_view value);
  jbyteArray finish(JNIEnv* env) const { return to_array(env, std::as_bytes(std::span(bytes_))); }

 private:
  std::string bytes_;
};

}  // namespace farpoint::java
