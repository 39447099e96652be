// A small HTTP server on a free port of 127.0.0.1, which serves one request per connection.
#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

namespace lathe::test {

struct Request {
  std::string method, path;
  std::map<std::string, std::string> headers;
  std::string body{};

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

struct Reply {
  int status = 200;  // 0 hangs up without a word
  std::map<std::string, std::string> headers{};
  std::string body{};
  std::size_t hang_up_after = std::string::npos;  // bytes of the body
  bool states_length = true;
  bool stalls = false;  // stays silent at the end, until the client gives up
};

class MockServer {
 public:
  explicit MockServer(std::function<Reply(const Request&)> answer) : answer_(std::move(answer)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener_, generic, size) != 0 || listen(listener_, 16) != 0 ||
        getsockname(listener_, generic, &size) != 0)
      throw std::system_error(errno, std::generic_category(), "mock server");
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] { serve(); });
  }

  ~MockServer() {
    stopping_ = true;
    thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }

  /// The requests since the last call.
  std::vector<Request> take_requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  void serve() {
    while (!stopping_) {
      pollfd waiting{listener_, POLLIN, 0};
      if (poll(&waiting, 1, 5) <= 0) continue;
      const int connection = accept(listener_, nullptr, nullptr);
      if (connection < 0) continue;
      const Request request = receive(connection);
      {
        const std::lock_guard lock(mutex_);
        requests_.push_back(request);
      }
      const Reply reply = answer_(request);
      if (reply.status != 0) send_reply(connection, reply, request.method != "HEAD");
      if (reply.stalls) receive(connection);
      close(connection);
    }
  }

  static Request receive(int connection) {
    std::string text;
    for (char byte = 0; !text.ends_with("\r\n\r\n") && recv(connection, &byte, 1, 0) == 1;) text += byte;
    std::istringstream lines(text);
    Request request;
    std::string line;
    std::getline(lines >> request.method >> request.path, line);
    while (std::getline(lines, line) && line != "\r") {
      const auto colon = line.find(':');
      request.headers[line.substr(0, colon)] = line.substr(colon + 2, line.size() - colon - 3);
    }
    if (request.headers.contains("Content-Length")) {
      request.body.resize(std::stoul(request.header("Content-Length")));
      recv(connection, request.body.data(), request.body.size(), MSG_WAITALL);
    }
    return request;
  }

  static void send_reply(int connection, const Reply& reply, bool with_body) {
    std::ostringstream text;
    text << "HTTP/1.1 " << reply.status << " Mock\r\nConnection: close\r\n";
    if (reply.states_length) text << "Content-Length: " << reply.body.size() << "\r\n";
    for (const auto& [name, value] : reply.headers) text << name << ": " << value << "\r\n";
    text << "\r\n" << reply.body.substr(0, with_body ? reply.hang_up_after : 0);
    for (std::string_view rest = text.view(); !rest.empty();) {
      const auto sent = send(connection, rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent <= 0) return;
      rest.remove_prefix(static_cast<std::size_t>(sent));
    }
  }

  std::function<Reply(const Request&)> answer_;
  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  std::string url_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace lathe::test
