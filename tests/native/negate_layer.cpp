// An application's own ncnn layer, in a file that is compiled without RTTI.
#include <layer.h>

struct Negate : ncnn::Layer {
  Negate() { one_blob_only = support_inplace = true; }
  int forward_inplace(ncnn::Mat& mat, const ncnn::Option&) const override {
    for (size_t at = 0; at < mat.total(); ++at) mat[at] = -mat[at];
    return 0;
  }
};

ncnn::Layer* create_negate(void*) { return new Negate; }
