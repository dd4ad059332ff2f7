#include "glue.hpp"

#include <new>

namespace farpoint::java {
namespace {

JavaVM* jvm;
jclass library_class;
jmethodID make_exception;

struct Attachment {
  ~Attachment() {
    if (made) jvm->DetachCurrentThread();
  }
  bool made = false;
};

void raise(JNIEnv* env, int code, std::string_view message) {
  jbyteArray text = to_array(env, std::as_bytes(std::span(message)));
  if (text == nullptr) return;
  jobject made = env->CallStaticObjectMethod(library_class, make_exception, code, text);
  if (!env->ExceptionCheck()) env->Throw(static_cast<jthrowable>(made));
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

extern "C" JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM* vm, void* /*reserved*/) {
  jvm = vm;
  JNIEnv* env = attached();
  constexpr const char* library = "io/farpoint/internal/Library";
  library_class = static_cast<jclass>(env->NewGlobalRef(env->FindClass(library)));
  if (library_class == nullptr) return JNI_ERR;
  make_exception = env->GetStaticMethodID(library_class, "exception", "(I[B)Ljava/lang/Throwable;");
  if (make_exception == nullptr) return JNI_ERR;
  Buffer::address_field = env->GetFieldID(env->FindClass("java/nio/Buffer"), "address", "J");
  if (Buffer::address_field == nullptr) return JNI_ERR;

  const Natives natives(env, library);
  natives.add("free", [](Box& object) { delete &object; });
  natives.add("wrap", [](jlong address, jint size) {
    return attached()->NewDirectByteBuffer(reinterpret_cast<void*>(address), size);
  });
  for (const auto add : {add_request_natives, add_node_natives, add_memory_natives,
                         add_endpoint_natives, add_thin_natives}) {
    if (!env->ExceptionCheck()) add(env);
  }
  return env->ExceptionCheck() ? JNI_ERR : JNI_VERSION_10;
}

}  // namespace farpoint::java
