#pragma once

// Turns C++ lambdas into native methods. They trust their arguments: the Java side checks them,
// and keeps each object alive for the length of a call.
//
// All class loaders share this library, so no static may hold a class of Farpoint's, or the id of
// one of its methods or fields.

#include <jni.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "farpoint/base/error.hpp"

namespace farpoint::java {

/// Returns this thread's JNI environment, and attaches the thread first if it is one of Farpoint's.
/// Returns null once the JVM is shutting down.
JNIEnv* attached();

/// Keeps a Java object from being collected. Any thread may drop the last copy.
std::shared_ptr<_jobject> global_reference(jobject object);

/// A native object that Java holds as a `long`, and frees with `Library.free`.
struct Box {
  virtual ~Box() = default;
  /// Returns a new box that refers to the same memory.
  virtual Box* share() const { throw Error(errc::unsupported, "this object cannot be shared"); }
  jlong handle() { return reinterpret_cast<jlong>(this); }
};

template <class T>
struct Boxed final : Box {
  explicit Boxed(T made) : value(std::move(made)) {}
  Box* share() const override {
    if constexpr (std::is_copy_constructible_v<T>) {
      return new Boxed(value);
    } else {
      return Box::share();
    }
  }
  T value;
};

template <class T>
jlong box(T value) {
  return (new Boxed<T>(std::move(value)))->handle();
}

template <class T>
T& unbox(jlong handle) {
  Box& object = *reinterpret_cast<Box*>(handle);
  if constexpr (std::is_base_of_v<Box, T>) {
    return static_cast<T&>(object);
  } else {
    return static_cast<Boxed<T>&>(object).value;
  }
}

/// A direct ByteBuffer. If it is null, an offset in it is an absolute address.
struct Buffer {
  // Reading the field avoids the two changes of thread state in GetDirectBufferAddress.
  Buffer(JNIEnv* env, jobject buffer)
      : object(buffer), address(buffer != nullptr ? env->GetLongField(buffer, address_field) : 0) {}
  std::span<std::byte> bytes(jlong offset, jlong size) const {
    return {reinterpret_cast<std::byte*>(address + offset), static_cast<std::size_t>(size)};
  }

  static inline jfieldID address_field;
  jobject object;
  jlong address;
};

/// Returns the address of each direct ByteBuffer in an array.
std::vector<std::byte*> addresses_of(JNIEnv* env, jobjectArray buffers);

/// A copy of a `byte[]`. Text is passed as UTF-8 in these, since JNI's strings use another
/// encoding.
struct ByteArray {
  ByteArray(JNIEnv* env, jbyteArray array);
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text)); }

  bool is_null;
  std::string text;
};

/// Reads what Java's Fields.Writer wrote.
class Reader {
 public:
  Reader(JNIEnv* env, jbyteArray array) : bytes_(ByteArray(env, array).text) {}
  std::int64_t number();
  bool flag() { return number() != 0; }
  std::string text();

 private:
  std::string bytes_;
  std::size_t next_ = 0;
};

/// Numbers, strings and nested Fields, encoded for Java's Fields.Reader.
struct Fields {
  template <class... T>
  explicit Fields(const T&... values) {
    (add(values), ...);
  }
  template <class Range, class Encode>
  static Fields list(const Range& items, Encode encode) {
    Fields all(items.size());
    for (const auto& item : items) all.add(encode(item));
    return all;
  }

  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void add(T number) {
    const auto wide = static_cast<std::uint64_t>(number);
    encoded.append(reinterpret_cast<const char*>(&wide), sizeof wide);
  }
  void add(std::string_view text) { encoded += Fields(text.size()).encoded.append(text); }
  void add(const Fields& more) { encoded += more.encoded; }
  operator std::span<const std::byte>() const { return std::as_bytes(std::span(encoded)); }

  std::string encoded;
};

jbyteArray to_array(JNIEnv* env, std::span<const std::byte> bytes);
/// Turns the current C++ exception into a pending FarpointException.
void throw_to_java(JNIEnv* env) noexcept;

template <class T>
concept PassedAsBytes = std::is_same_v<T, ByteArray> || std::is_same_v<T, Reader> ||
                        std::is_convertible_v<T, std::span<const std::byte>>;

/// The JNI type in which a parameter or result of type `T` is passed, with its JVM descriptor.
template <class Jni>
struct JavaType {
  using Raw = Jni;
  const char* descriptor;
};
// clang-format off
template <class T> constexpr JavaType<jlong> java_type{"J"};
template <PassedAsBytes T> constexpr JavaType<jbyteArray> java_type<T>{"[B"};
template <> inline constexpr JavaType<void> java_type<void>{"V"};
template <> inline constexpr JavaType<jboolean> java_type<bool>{"Z"};
template <> inline constexpr JavaType<jint> java_type<jint>{"I"};
template <> inline constexpr JavaType<jlongArray> java_type<jlongArray>{"[J"};
template <> inline constexpr JavaType<jobject> java_type<jobject>{"Ljava/lang/Object;"};
template <> inline constexpr JavaType<jobjectArray> java_type<jobjectArray>{"[Ljava/lang/Object;"};
template <> inline constexpr JavaType<jobject> java_type<Buffer>{"Ljava/nio/ByteBuffer;"};
// clang-format on
template <class T>
using Raw = typename decltype(java_type<T>)::Raw;

/// Registers the static native methods of one Java class.
class Natives {
 public:
  Natives(JNIEnv* env, const char* name) : env_(env), class_(env->FindClass(name)) {}
  Natives(JNIEnv* env, jclass type) : env_(env), class_(type) {}

  /// A reference parameter of `body` is a boxed object. The JVM compares the types with the Java
  /// declaration here, so a mismatch fails when the library is loaded.
  template <class Body>
  void add(const char* name, Body /*body*/) const {
    add(name, &Body::operator());
  }

 private:
  template <class Body, class Result, class... Params>
  void add(const char* name, Result (Body::*)(Params...) const) const {
    Raw<Result> (*call)(JNIEnv*, jclass, Raw<Params>...) =
        [](JNIEnv* env, jclass, Raw<Params>... arguments) -> Raw<Result> {
      try {
        if constexpr (PassedAsBytes<Result>) {
          return to_array(env, Body()(from_java<Params>(env, arguments)...));
        } else {
          return Body()(from_java<Params>(env, arguments)...);
        }
      } catch (...) {
        throw_to_java(env);
        return Raw<Result>();
      }
    };
    const std::string signature = (std::string("(") + ... + java_type<Params>.descriptor);
    bind(name, signature + ")" + java_type<Result>.descriptor, reinterpret_cast<void*>(call));
  }

  template <class T>
  static T from_java(JNIEnv* env, Raw<T> raw) {
    if constexpr (std::is_reference_v<T>) {
      return unbox<std::remove_cvref_t<T>>(raw);
    } else if constexpr (std::is_constructible_v<T, JNIEnv*, Raw<T>>) {
      return T(env, raw);
    } else {
      return static_cast<T>(raw);
    }
  }
  void bind(std::string name, std::string signature, void* function) const;

  JNIEnv* env_;
  jclass class_;
};

// These four register the native methods of io.farpoint.Jni, which is the Node API.
void add_request_natives(JNIEnv* env);
void add_node_natives(JNIEnv* env);
void add_memory_natives(JNIEnv* env);
void add_endpoint_natives(JNIEnv* env);
void add_thin_natives(JNIEnv* env);

}  // namespace farpoint::java
