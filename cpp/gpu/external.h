// An application's own encoder. Nothing is submitted or waited for, and no memory that its
// dispatches touch is ever recycled.
#pragma once

#include "gpu/queue.h"

namespace mtlconv::gpu {

class ExternalEncoder final : public Encoder {
 public:
  ExternalEncoder(Queue& queue, Redirect redirect)
      : queue_(queue), redirect_(std::move(redirect)) {}

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override {
    return queue_.allocate(bytes, Writer::elsewhere);
  }
  std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) override {
    return queue_.upload(data, bytes, Writer::elsewhere);
  }
  bool may_wait() const override { return false; }

 private:
  void launch(const Step& step, const Arguments& arguments) override {
    queue_.submit(step, arguments, &redirect_);
  }

  Queue& queue_;
  const Redirect redirect_;
};

}  // namespace mtlconv::gpu
