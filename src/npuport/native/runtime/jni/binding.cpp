// The native methods of npuport.Model.
#include "npuport/jni.h"

namespace npuport::jni {
namespace {

constexpr int fields_per_tensor = 4;

struct Handle {
  Model model;
  std::map<std::string, Stream> streams;
};

// A Java exception is on its way already.
struct Pending {};

// What a reader has thrown. It is no longer pending, because the runtime goes on without a file that is optional.
struct ReaderFailure {
  std::shared_ptr<_jobject> throwable;
};

Handle& held(jlong handle) { return *reinterpret_cast<Handle*>(handle); }

template <class T>
T checked(JNIEnv* env, T result) {
  if (env->ExceptionCheck()) throw Pending();
  return result;
}

// Frees the local references that are made while it lives. Android allows only a few hundred.
struct Frame {
  explicit Frame(JNIEnv* env) : env(env) { checked(env, env->PushLocalFrame(8)); }
  ~Frame() { env->PopLocalFrame(nullptr); }
  JNIEnv* env;
};

std::string from_java(JNIEnv* env, jobject array) {
  std::string bytes(env->GetArrayLength(jarray(array)), '\0');
  env->GetByteArrayRegion(jbyteArray(array), 0, bytes.size(), reinterpret_cast<jbyte*>(bytes.data()));
  return bytes;
}

JNIEnv* env_of(JavaVM* machine) {
  void* env = nullptr;
  machine->GetEnv(&env, JNI_VERSION_1_6);
  return static_cast<JNIEnv*>(env);
}

std::shared_ptr<_jobject> kept(JavaVM* machine, jobject object) {
  const auto release = [machine](jobject global) {
    if (JNIEnv* env = env_of(machine)) env->DeleteGlobalRef(global);
  };
  return {env_of(machine)->NewGlobalRef(object), release};
}

Bundle from_reader(JNIEnv* env, jclass model, jobject reader) {
  JavaVM* machine = nullptr;
  env->GetJavaVM(&machine);
  const auto read =
      checked(env, env->GetStaticMethodID(model, "read", "(Lnpuport/Model$Reader;[B)Ljava/nio/ByteBuffer;"));
  return Bundle([=, model = kept(machine, model), reader = kept(machine, reader)](const std::string& path) -> File {
    JNIEnv* env = env_of(machine);
    if (!env) throw Error(Error::input, "Only a Java thread can read " + path + " through a Model.Reader.");
    const Frame frame(env);
    jobject buffer = env->CallStaticObjectMethod(jclass(model.get()), read, reader.get(), to_java(env, path));
    if (const jthrowable thrown = env->ExceptionOccurred()) {
      env->ExceptionClear();
      throw ReaderFailure{kept(machine, thrown)};
    }
    const auto* start = static_cast<const char*>(env->GetDirectBufferAddress(buffer));
    return {{start, start ? size_t(env->GetDirectBufferCapacity(buffer)) : 0}, kept(machine, buffer)};
  });
}

Tensors read_tensors(JNIEnv* env, jobjectArray fields) {
  Tensors tensors;
  for (jsize first = 0; first < env->GetArrayLength(fields); first += fields_per_tensor) {
    const Frame frame(env);
    const auto field = [&](jsize at) { return env->GetObjectArrayElement(fields, first + at); };
    const std::string name = from_java(env, field(0));
    const auto bytes = jbyteArray(field(2));
    const auto sizes = jlongArray(field(3));
    Shape shape(env->GetArrayLength(sizes));
    env->GetLongArrayRegion(sizes, 0, shape.size(), reinterpret_cast<jlong*>(shape.data()));
    const Type type = type_named(from_java(env, field(1)));
    const Tensor flat(type, {env->GetArrayLength(bytes) / int64_t(size_of(type))});
    env->GetByteArrayRegion(bytes, 0, flat.byte_size(), static_cast<jbyte*>(flat.bytes()));
    tensors.emplace(name, flat.reshaped(shape));
  }
  return tensors;
}

jobjectArray write_tensors(JNIEnv* env, const Tensors& tensors) {
  const auto fields = checked(
      env, env->NewObjectArray(fields_per_tensor * tensors.size(), env->FindClass("java/lang/Object"), nullptr));
  jsize at = 0;
  for (const auto& [name, tensor] : tensors) {
    const Frame frame(env);
    const auto shape = checked(env, env->NewLongArray(tensor.shape().size()));
    env->SetLongArrayRegion(shape, 0, tensor.shape().size(), reinterpret_cast<const jlong*>(tensor.shape().data()));
    const jobject made[] = {to_java(env, name), to_java(env, name_of(tensor.type())),
                            to_java(env, {static_cast<const char*>(tensor.bytes()), tensor.byte_size()}), shape};
    for (jobject field : made) checked(env, (env->SetObjectArrayElement(fields, at++, field), 0));
  }
  return fields;
}

void raise_in_java(JNIEnv* env, Error::Kind kind, const char* message) try {
  const auto model = checked(env, env->FindClass("npuport/Model"));
  const auto raise = checked(env, env->GetStaticMethodID(model, "raise", "(I[B)V"));
  env->CallStaticVoidMethod(model, raise, jint(kind), to_java(env, message));
} catch (const Pending&) {
}

}  // namespace

const Model& model_of(jlong handle) { return held(handle).model; }

jbyteArray to_java(JNIEnv* env, std::string_view bytes) {
  if (bytes.size() > INT32_MAX) throw Error(Error::failed, "A tensor of over 2 GiB does not fit a Java array.");
  const auto array = checked(env, env->NewByteArray(bytes.size()));
  env->SetByteArrayRegion(array, 0, bytes.size(), reinterpret_cast<const jbyte*>(bytes.data()));
  return array;
}

void guarded(JNIEnv* env, const std::function<void()>& action) try { action(); } catch (const Pending&) {
} catch (const ReaderFailure& failure) {
  env->Throw(jthrowable(failure.throwable.get()));
} catch (const Error& error) {
  raise_in_java(env, error.kind(), error.what());
} catch (const std::exception& error) {
  raise_in_java(env, Error::failed, error.what());
}

extern "C" {

JNIEXPORT jlong Java_npuport_Model_open(JNIEnv* env, jclass model, jbyteArray folder, jobject reader, jint core_mask,
                                        jint threads) {
  Handle* handle = nullptr;
  guarded(env, [&] {
    Options options;
    options.core_mask = core_mask, options.threads = threads;
    handle = new Handle{Model(reader ? from_reader(env, model, reader) : Bundle(from_java(env, folder)), options), {}};
  });
  return reinterpret_cast<jlong>(handle);
}

JNIEXPORT jobjectArray Java_npuport_Model_run(JNIEnv* env, jclass, jlong handle, jobjectArray inputs, jbyteArray graph,
                                              jboolean carry) {
  jobjectArray outputs = nullptr;
  guarded(env, [&] {
    auto& [model, streams] = held(handle);
    const std::string name = from_java(env, graph);
    const Tensors feed = read_tensors(env, inputs);
    outputs = write_tensors(
        env, carry ? streams.try_emplace(name, model, name).first->second.run(feed) : model.run(feed, name));
  });
  return outputs;
}

JNIEXPORT void Java_npuport_Model_reset(JNIEnv*, jclass, jlong handle) { held(handle).streams.clear(); }

JNIEXPORT jlong Java_npuport_Model_copy(JNIEnv* env, jclass, jlong handle, jint core_mask) {
  Handle* copy = nullptr;
  guarded(env, [&] { copy = new Handle{model_of(handle).clone(core_mask), {}}; });
  return reinterpret_cast<jlong>(copy);
}

JNIEXPORT void Java_npuport_Model_close(JNIEnv*, jclass, jlong handle) { delete reinterpret_cast<Handle*>(handle); }

}  // extern "C"

}  // namespace npuport::jni
