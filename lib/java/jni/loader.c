// Loaded before UCX is. UCX takes SIGSEGV and SIGHUP in its constructor, and a JVM's other threads
// raise SIGSEGV all the time, so giving the handlers back afterwards would be too late.

#include <jni.h>
#include <stdlib.h>
#include <string.h>

extern char** environ;

static char** original;
static char** masked;  // Never freed: another thread may be reading it.

// Unlike setenv, swapping the whole array is safe against a concurrent getenv.
JNIEXPORT jboolean JNICALL Java_io_farpoint_internal_Library_maskSignals(JNIEnv* env, jclass type) {
  (void)env;
  (void)type;
  size_t count = 0;
  while (environ != NULL && environ[count] != NULL) ++count;
  masked = calloc(count + 3, sizeof *masked);
  if (masked == NULL) return JNI_FALSE;
  masked[0] = "UCX_ERROR_SIGNALS=";
  masked[1] = "UCX_DEBUG_SIGNO=0";
  if (count != 0) memcpy(masked + 2, environ, count * sizeof *masked);
  original = environ;
  __atomic_store_n(&environ, masked, __ATOMIC_RELEASE);
  return JNI_TRUE;
}

JNIEXPORT void JNICALL Java_io_farpoint_internal_Library_unmaskSignals(JNIEnv* env, jclass type) {
  (void)env;
  (void)type;
  if (environ == masked) __atomic_store_n(&environ, original, __ATOMIC_RELEASE);
}
