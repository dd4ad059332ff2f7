#include "glue.hpp"

#include <new>

namespace farpoint::java {
namespace {

constexpr const char* library_class = "io/farpoint/internal/Library";

JavaVM* jvm;

struct Attachment {
  ~Attachment() {
    if (made) jvm->DetachCurrentThread();
  }
  bool made = false;
};

void raise(JNIEnv* env, int code, std::string_view message) {
  jbyteArray text = to_array(env, std::as_bytes(std::span(message)));
  if (text == nullptr) return;
  // FindClass asks the class loader of the native method that is running.
  jclass library = env->FindClass(library_class);
  if (library == nullptr) return;
  jmethodID make = env->GetStaticMethodID(library, "exception", "(I[B)Ljava/lang/Throwable;");
  if (make == nullptr) return;
  jobject made = env->CallStaticObjectMethod(library, make, code, text);
  if (!env->ExceptionCheck()) env->Throw(static_cast<jthrowable>(made));
}

void add_free(const Natives& natives) {
  natives.add("free", [](Box& object) { delete &object; });
}

void add_library_natives(JNIEnv* env) {
  const Natives natives(env, library_class);
  add_free(natives);
  natives.add("share", [](Box& object) { return object.share()->handle(); });
  natives.add("wrap", [](jlong address, jint size) {
    return attached()->NewDirectByteBuffer(reinterpret_cast<void*>(address), size);
  });
  natives.add("defineNativeFree", [](ByteArray code) -> jobject {
    JNIEnv* own = attached();
    jclass type = own->DefineClass("io/farpoint/internal/NativeFree", nullptr,
                                   reinterpret_cast<const jbyte*>(code.text.data()),
                                   static_cast<jsize>(code.text.size()));
    if (type != nullptr) add_free(Natives(own, type));
    return type;
  });
}

}  // namespace

JNIEnv* attached() {
  void* env = nullptr;
  if (jvm->GetEnv(&env, JNI_VERSION_10) != JNI_OK) {
    thread_local Attachment attachment;
    char name[] = "farpoint-callback";
    JavaVMAttachArgs arguments{JNI_VERSION_10, name, nullptr};
    attachment.made = jvm->AttachCurrentThreadAsDaemon(&env, &arguments) == JNI_OK;
  }
  return static_cast<JNIEnv*>(env);
}

std::shared_ptr<_jobject> global_reference(jobject object) {
  jobject global = attached()->NewGlobalRef(object);
  if (global == nullptr) throw std::bad_alloc();
  return {global, [](jobject held) {
            if (JNIEnv* env = attached()) env->DeleteGlobalRef(held);
          }};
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

std::vector<std::byte*> addresses_of(JNIEnv* env, jobjectArray buffers) {
  std::vector<std::byte*> addresses(env->GetArrayLength(buffers));
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const Buffer buffer(env, env->GetObjectArrayElement(buffers, static_cast<jsize>(i)));
    addresses[i] = buffer.bytes(0, 0).data();
    env->DeleteLocalRef(buffer.object);
  }
  return addresses;
}

ByteArray::ByteArray(JNIEnv* env, jbyteArray array) : is_null(array == nullptr) {
  if (is_null) return;
  const jsize size = env->GetArrayLength(array);
  text.resize(size);
  env->GetByteArrayRegion(array, 0, size, reinterpret_cast<jbyte*>(text.data()));
}

jbyteArray to_array(JNIEnv* env, std::span<const std::byte> bytes) {
  const auto size = static_cast<jsize>(bytes.size());
  jbyteArray array = env->NewByteArray(size);
  if (array != nullptr && size != 0)
    env->SetByteArrayRegion(array, 0, size, reinterpret_cast<const jbyte*>(bytes.data()));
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

void Natives::bind(std::string name, std::string signature, void* function) const {
  const JNINativeMethod method{name.data(), signature.data(), function};
  if (!env_->ExceptionCheck()) env_->RegisterNatives(class_, &method, 1);
}

/// loader.c calls this for each class loader, one at a time. A failure is a pending exception.
extern "C" JNIEXPORT void farpoint_bind_natives(JNIEnv* env) {
  if (jvm == nullptr) {
    Buffer::address_field = env->GetFieldID(env->FindClass("java/nio/Buffer"), "address", "J");
    if (Buffer::address_field == nullptr) return;
    env->GetJavaVM(&jvm);
  }
  for (const auto add : {add_library_natives, add_request_natives, add_node_natives,
                         add_memory_natives, add_endpoint_natives, add_thin_natives}) {
    if (!env->ExceptionCheck()) add(env);
  }
}

}  // namespace farpoint::java
