#include "glue.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <new>

namespace farpoint::java {
namespace {

struct Attachment {
  ~Attachment() {
    if (made) symbols.vm->DetachCurrentThread();
  }
  bool made = false;
};

/// A second mapping of a segment's pages, which Java's buffers may use after the segment is gone.
struct Alias final : Box {
  explicit Alias(std::span<std::byte> mapped) : bytes(mapped) {}
  ~Alias() override { munmap(bytes.data(), bytes.size()); }
  std::span<std::byte> bytes;
};

void raise(JNIEnv* env, int code, std::string_view message) {
  jbyteArray text = to_array(env, std::as_bytes(std::span(message)));
  if (text == nullptr) return;
  jobject made = env->CallStaticObjectMethod(symbols.library, symbols.make_exception, code, text);
  if (!env->ExceptionCheck()) env->Throw(static_cast<jthrowable>(made));
}

}  // namespace

Symbols symbols;

JNIEnv* attached() {
  void* env = nullptr;
  if (symbols.vm->GetEnv(&env, JNI_VERSION_10) != JNI_OK) {
    thread_local Attachment attachment;
    char name[] = "farpoint-callback";
    JavaVMAttachArgs arguments{JNI_VERSION_10, name, nullptr};
    attachment.made = symbols.vm->AttachCurrentThreadAsDaemon(&env, &arguments) == JNI_OK;
  }
  return static_cast<JNIEnv*>(env);
}

void throw_to_java(JNIEnv* env) noexcept {
  if (env->ExceptionCheck()) return;
  try {
    throw;
  } catch (const Error& error) {
    const bool own = error.code().category() == error_category();
    raise(env, own ? error.code().value() : static_cast<int>(errc::io_error), error.what());
  } catch (const std::bad_alloc&) {
    raise(env, static_cast<int>(errc::resource_limit), "the process is out of native memory");
  } catch (const std::exception& error) {
    raise(env, static_cast<int>(errc::io_error), error.what());
  }
}

std::string text_of(JNIEnv* env, jbyteArray array) {
  const jsize size = env->GetArrayLength(array);
  std::string text(size, '\0');
  env->GetByteArrayRegion(array, 0, size, reinterpret_cast<jbyte*>(text.data()));
  return text;
}

jbyteArray to_array(JNIEnv* env, std::span<const std::byte> bytes) {
  const auto size = static_cast<jsize>(bytes.size());
  jbyteArray array = env->NewByteArray(size);
  if (array != nullptr && size != 0) {
    env->SetByteArrayRegion(array, 0, size, reinterpret_cast<const jbyte*>(bytes.data()));
  }
  return array;
}

std::int64_t Reader::number() {
  std::int64_t value = 0;
  next_ += bytes_.copy(reinterpret_cast<char*>(&value), sizeof value, next_);
  return value;
}

std::string Reader::text() {
  const auto size = static_cast<std::size_t>(number());
  return bytes_.substr(std::exchange(next_, next_ + size), size);
}

Writer& Writer::number(std::uint64_t value) {
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  return *this;
}

Writer& Writer::text(std::string_view value) {
  number(value.size());
  bytes_.append(value);
  return *this;
}

extern "C" JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM* vm, void* /*reserved*/) {
  symbols.vm = vm;
  JNIEnv* env = attached();
  jclass library = env->FindClass("io/farpoint/internal/Library");
  if (library == nullptr) return JNI_ERR;
  symbols.library = static_cast<jclass>(env->NewGlobalRef(library));
  symbols.make_exception =
      env->GetStaticMethodID(library, "exception", "(I[B)Ljava/lang/Throwable;");
  if (symbols.make_exception == nullptr) return JNI_ERR;
  symbols.buffer_address = env->GetFieldID(env->FindClass("java/nio/Buffer"), "address", "J");
  return symbols.buffer_address != nullptr ? JNI_VERSION_10 : JNI_ERR;
}

FARPOINT_NATIVE(void, internal_Library_free, jlong object) { delete &from_java<Box>(object); }

FARPOINT_NATIVE(jobject, internal_Library_wrap, jlong address, jint size) {
  return env->NewDirectByteBuffer(reinterpret_cast<void*>(address), size);
}

FARPOINT_NATIVE(jlong, Jni_alias, jlong address, jlong size) {
  return guarded(env, [&] {
    // With an old size of 0, mremap maps the pages of a shared mapping once more.
    void* const copy = mremap(reinterpret_cast<void*>(address), 0, size, MREMAP_MAYMOVE);
    if (copy == MAP_FAILED) {
      throw Error(errno == ENOMEM ? errc::resource_limit : errc::unsupported,
                  "cannot give a buffer for this segment, which needs host memory: " +
                      std::generic_category().message(errno));
    }
    return to_java(new Alias({static_cast<std::byte*>(copy), static_cast<std::size_t>(size)}));
  });
}

FARPOINT_NATIVE(jlong, Jni_aliasAddress, jlong alias) {
  return reinterpret_cast<jlong>(from_java<Alias>(alias).bytes.data());
}

FARPOINT_NATIVE(jboolean, Jni_detachAlias, jlong alias) {
  const auto bytes = from_java<Alias>(alias).bytes;
  return mmap(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

}  // namespace farpoint::java
