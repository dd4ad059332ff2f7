#include "rendezvous/remote/http_client.hpp"

#include <exception>

#include "rendezvous/remote/curl_session.hpp"

namespace farpoint::rendezvous {
namespace {

struct Exchange {
  const HttpClient::Request& request;
  CURL* easy;
  HttpClient::Reply reply{};
  bool satisfied = false;
  std::exception_ptr failure{};
};

std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  std::string& body = exchange.reply.body;
  try {
    body.append(data, size);
    curl_easy_getinfo(exchange.easy, CURLINFO_RESPONSE_CODE, &exchange.reply.status);
    if (!exchange.request.on_line || exchange.reply.status != 200) return size;
    for (std::size_t end = 0; (end = body.find('\n')) != std::string::npos;) {
      exchange.satisfied = !exchange.request.on_line(std::string_view(body).substr(0, end));
      if (exchange.satisfied) return 0;
      body.erase(0, end + 1);
    }
    return size;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 0;
  }
}

}  // namespace

HttpClient::HttpClient(ServerUrl store) : store_(std::move(store)) {}

HttpClient::~HttpClient() = default;

HttpClient::Reply HttpClient::send(const Request& request, const CallLimits& limits) {
  auto session = pool_.take();
  if (!session) session = std::make_unique<CurlSession>(store_);

  const Owned<curl_slist, curl_slist_free_all> headers(curl_slist_append(nullptr, "Expect:"));
  for (const std::string& header : request.headers) {
    curl_slist_append(headers.get(), header.c_str());
  }
  Exchange exchange{request, session->easy()};
  session->set(CURLOPT_PATH_AS_IS, 1L);
  session->set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  session->set(CURLOPT_HTTPHEADER, headers.get());
  session->set(CURLOPT_WRITEFUNCTION, receive);
  session->set(CURLOPT_WRITEDATA, &exchange);
  session->set(CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body.size()));
  session->set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
  if (std::string_view(request.method) == "GET") session->set(CURLOPT_HTTPGET, 1L);
  session->set(CURLOPT_CUSTOMREQUEST, request.method);

  const CURLcode code = session->perform(request.url, limits);
  if (code == CURLE_OK || !exchange.reply.body.empty()) session->note_answer();
  if (exchange.failure) std::rethrow_exception(exchange.failure);
  curl_easy_getinfo(session->easy(), CURLINFO_RESPONSE_CODE, &exchange.reply.status);
  if (code != CURLE_OK && !exchange.satisfied) throw session->give_up(code);
  session->end_transfer();
  pool_.give_back(std::move(session));
  return std::move(exchange.reply);
}

}  // namespace farpoint::rendezvous
