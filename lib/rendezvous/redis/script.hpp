#pragma once

#include <string_view>

namespace farpoint::rendezvous::redis {

/// Every operation, as one atomic script that first ends the leases that are due by the server's
/// clock. Its arguments are the job's channel, the operation's name, and that operation's own.
///
/// A job is three keys, which expire with its last lease:
///   data   hash        "t"+lease: length   "m"+key: revision+lease   "v"+key: value
///   index  sorted set  "k"+key   "h"+lease+key
///   ends   sorted set  lease, scored by its end in milliseconds
/// Leases and revisions are 16 hexadecimal digits, chosen by the client.
constexpr std::string_view script = R"lua(
local data, index, ends = KEYS[1], KEYS[2], KEYS[3]
local channel, call = ARGV[1], redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local op = {}

local function state(key)
  local meta = call('HGET', data, 'm' .. key)
  if meta then return meta:sub(1, 16), meta:sub(17) end
end

-- Publishing comes first: if an ACL forbids it, nothing is left half done.
local function remove(key, lease)
  call('PUBLISH', channel .. key, '')
  call('HDEL', data, 'm' .. key, 'v' .. key)
  call('ZREM', index, 'k' .. key, 'h' .. lease .. key)
end

local function extend_key_expiry()
  local last = call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]
  for _, key in ipairs(KEYS) do call('PEXPIREAT', key, last + 1) end
end

function op.revoke(lease)
  local past = 'h' .. lease:sub(1, 15) .. string.char(lease:byte(16) + 1)
  for _, held in ipairs(call('ZRANGEBYLEX', index, '[h' .. lease, '(' .. past)) do
    remove(held:sub(18), lease)
  end
  call('HDEL', data, 't' .. lease)
  return call('ZREM', ends, lease)
end

function op.renew(lease)
  local ttl = call('HGET', data, 't' .. lease)
  if not ttl then return 0 end
  call('ZADD', ends, now + ttl, lease)
  extend_key_expiry()
  return 1
end

function op.grant(lease, ttl)
  call('HSET', data, 't' .. lease, ttl)
  return op.renew(lease)
end

function op.put(key, value, lease, revision, expected)
  if not call('ZSCORE', ends, lease) then return -1 end
  local current, holder = state(key)
  if (current or '') ~= expected then return 0 end
  call('PUBLISH', channel .. key, '')
  call('HSET', data, 'm' .. key, revision .. lease, 'v' .. key, value)
  if holder then call('ZREM', index, 'h' .. holder .. key) end
  call('ZADD', index, 0, 'k' .. key, 0, 'h' .. lease .. key)
  extend_key_expiry()
  return 1
end

function op.erase(key, expected)
  local current, holder = state(key)
  if current ~= expected then return 0 end
  remove(key, holder)
  return 1
end

-- Where the next page starts, or ''; then each record's key, revision, time left and value.
function op.page(from, to, with_values)
  local page, size = {''}, 0
  for count, member in ipairs(call('ZRANGEBYLEX', index, from, to, 'LIMIT', 0, 501)) do
    if count > 500 or size > 4000000 then
      page[1] = '[' .. member
      break
    end
    local key = member:sub(2)
    local revision, lease = state(key)
    local finish = lease and call('ZSCORE', ends, lease)
    if finish then
      local value = with_values == '1' and call('HGET', data, 'v' .. key) or ''
      size = size + #value
      page[#page + 1] = {key, revision, finish - now, value}
    end
  end
  return page
end

for _, lease in ipairs(call('ZRANGEBYSCORE', ends, '-inf', now)) do op.revoke(lease) end
return op[ARGV[2]](unpack(ARGV, 3))
)lua";

}  // namespace farpoint::rendezvous::redis
