#pragma once

// The names that a fragment of code in the docs may use without declaring them.

#include <farpoint/farpoint.hpp>
#include <farpoint/global.hpp>
#include <farpoint/rendezvous/store.hpp>
#include <farpoint/topology/topology.hpp>
#include <farpoint/ucp.hpp>
#include <iostream>

namespace fp = farpoint;
namespace gl = farpoint::global;
namespace ucp = farpoint::ucp;
using namespace std::chrono_literals;

struct Task {
  struct promise_type {
    Task get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
};

extern fp::Node node;
extern fp::Endpoint ep;
extern fp::RemoteSegment kv;
extern fp::Segment cache;
extern fp::Memory pool;
extern fp::Batch batch;
extern fp::Queue queue;
extern std::span<std::byte> block;
extern std::span<std::byte> pages;
extern std::size_t page_size;
extern std::vector<std::uint64_t> local_offsets;
extern std::vector<std::uint64_t> remote_offsets;
extern ucp::Worker worker;
extern gl::Handle h;
extern gl::Ptr<int> rows;
extern int fresh;
extern void* buffer;
extern void* stream;
bool try_on(const std::string& nic);
void greet(const std::string& name, const std::string& metadata);
void reassign_work_of(const std::string& name);
void repair(gl::Ptr<int> row);
std::shared_ptr<fp::Store> open_my_store(std::string_view url, const fp::StoreOptions& options);
