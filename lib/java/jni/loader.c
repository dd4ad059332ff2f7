// Binds the native methods of one class loader to the process's one copy of libfarpoint_jni.
//
// That library can never be unloaded, because UCX and signal handlers point into it, and a JVM lets
// a library belong to one class loader only. So the JVM loads this file instead, which does its
// work in JNI_OnLoad and then declines to stay. Any number of class loaders can do the same.

#include <dlfcn.h>
#include <jni.h>
#include <stdlib.h>
#include <string.h>

extern char** environ;

static void fail(JNIEnv* env, const char* reason) {
  jclass error = (*env)->FindClass(env, "java/lang/UnsatisfiedLinkError");
  if (error != NULL) (*env)->ThrowNew(env, error, reason);
}

// UCX takes SIGSEGV and SIGHUP in its constructor, and a JVM's other threads raise SIGSEGV all the
// time, so giving the handlers back afterwards would be too late.
static void* open_without_signals(JNIEnv* env, const char* path) {
  static const char no_error_signals[] = "UCX_ERROR_SIGNALS=";
  static const char no_debug_signal[] = "UCX_DEBUG_SIGNO=0";
  size_t count = 0;
  while (environ != NULL && environ[count] != NULL) ++count;
  // It is never freed, and has its own strings: a thread may read it after this file is unloaded.
  char** const masked =
      calloc(1, (count + 3) * sizeof *masked + sizeof no_error_signals + sizeof no_debug_signal);
  if (masked == NULL) {
    fail(env, "there is no memory for a copy of the environment");
    return NULL;
  }
  masked[0] = memcpy(masked + count + 3, no_error_signals, sizeof no_error_signals);
  masked[1] = memcpy(masked[0] + sizeof no_error_signals, no_debug_signal, sizeof no_debug_signal);
  if (count != 0) memcpy(masked + 2, environ, count * sizeof *masked);

  // Unlike setenv, swapping the whole array is safe against a concurrent getenv.
  char** const original = environ;
  __atomic_store_n(&environ, masked, __ATOMIC_RELEASE);
  void* const library = dlopen(path, RTLD_LAZY);
  if (environ == masked) __atomic_store_n(&environ, original, __ATOMIC_RELEASE);
  if (library == NULL) fail(env, dlerror());
  return library;
}

// The soname has the version, so this finds no other version's library.
static void* already_loaded(void) { return dlopen(FARPOINT_JNI_SONAME, RTLD_LAZY | RTLD_NOLOAD); }

static void* open_library(JNIEnv* env, jclass loader) {
  jmethodID locate = (*env)->GetStaticMethodID(env, loader, "locate", "()Ljava/lang/String;");
  if (locate == NULL) return NULL;
  jstring file = (*env)->CallStaticObjectMethod(env, loader, locate);
  if ((*env)->ExceptionCheck(env)) return NULL;
  const char* const path = (*env)->GetStringUTFChars(env, file, NULL);
  if (path == NULL) return NULL;
  void* const library = open_without_signals(env, path);
  (*env)->ReleaseStringUTFChars(env, file, path);
  if (library == NULL || library == already_loaded()) return library;
  fail(env, "libfarpoint_jni.so is not of version " FARPOINT_VERSION);
  return NULL;
}

static void bind_natives(JNIEnv* env) {
  jclass loader = (*env)->FindClass(env, "io/farpoint/internal/Loader");
  if (loader == NULL) return;
  jmethodID check = (*env)->GetStaticMethodID(env, loader, "checkVersion", "(Ljava/lang/String;)V");
  jstring version = check != NULL ? (*env)->NewStringUTF(env, FARPOINT_VERSION) : NULL;
  if (version == NULL) return;
  (*env)->CallStaticVoidMethod(env, loader, check, version);
  if ((*env)->ExceptionCheck(env)) return;

  void* library = already_loaded();
  if (library == NULL) library = open_library(env, loader);
  if (library == NULL) return;
  void (*bind)(JNIEnv*) = NULL;
  *(void**)&bind = dlsym(library, "farpoint_bind_natives");
  if (bind == NULL) {
    fail(env, dlerror());
    return;
  }
  bind(env);
  if ((*env)->ExceptionCheck(env)) return;
  jfieldID bound = (*env)->GetStaticFieldID(env, loader, "bound", "Z");
  if (bound != NULL) (*env)->SetStaticBooleanField(env, loader, bound, JNI_TRUE);
}

JNIEXPORT jint JNICALL JNI_OnLoad(JavaVM* jvm, void* reserved) {
  (void)reserved;
  void* env = NULL;
  if ((*jvm)->GetEnv(jvm, &env, JNI_VERSION_10) == JNI_OK) bind_natives(env);
  // Given no version that it knows, the JVM unloads this file and forgets it.
  return JNI_ERR;
}
