#pragma once

#include <string_view>

namespace farpoint::rendezvous::redis {

/// Every operation, as one atomic script. Its arguments are the job's channel, the operation's
/// name, and that operation's own.
///
/// The records of a lease are hidden as soon as it is due by the server's clock. Redis serves
/// nobody else while a script runs, so each call removes only a few of them.
///
/// A job is three keys, which expire with its last lease:
///   data   hash        "t"+lease: length   "m"+key: revision+lease   "v"+key: value
///                      "e": the first lease, which is another once all has expired or been flushed
///   index  sorted set  "k"+key   "h"+lease+key
///   ends   sorted set  lease, scored by its end in milliseconds
/// Leases and revisions are 16 hexadecimal digits, chosen by the client.
constexpr std::string_view script = R"lua(
local data, index, ends = KEYS[1], KEYS[2], KEYS[3]
local channel, call = ARGV[1], redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local op, sweep_size = {}, 200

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

local function time_left(lease)
  local finish = lease and tonumber(call('ZSCORE', ends, lease))
  if finish and finish > now then return finish - now end
end

local function held_by(lease, most)
  local past = 'h' .. lease:sub(1, 15) .. string.char(lease:byte(16) + 1)
  return call('ZRANGEBYLEX', index, '[h' .. lease, '(' .. past, 'LIMIT', 0, most)
end

-- Returns how much of the budget is left. If any is, the lease is gone.
local function sweep(lease, budget)
  local records = held_by(lease, budget)
  for _, held in ipairs(records) do remove(held:sub(18), lease) end
  if #records == budget then return 0 end
  call('HDEL', data, 't' .. lease)
  call('ZREM', ends, lease)
  if call('ZCARD', ends) == 0 then call('HDEL', data, 'e') end
  return budget - #records
end

local function extend_key_expiry()
  local last = call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]
  for _, key in ipairs(KEYS) do call('PEXPIREAT', key, last + 1) end
end

-- Returns 1 once the lease's records are all gone. The client calls it until then.
function op.revoke(lease)
  if sweep(lease, sweep_size) > 0 then return 1 end
  call('ZADD', ends, 'XX', 0, lease)
  return 0
end

local function extend(lease, ttl)
  call('ZADD', ends, now + ttl, lease)
  extend_key_expiry()
  return 1
end

function op.renew(lease)
  local ttl = time_left(lease) and call('HGET', data, 't' .. lease)
  return ttl and extend(lease, ttl) or 0
end

function op.grant(lease, ttl)
  call('HSET', data, 't' .. lease, ttl)
  call('HSETNX', data, 'e', lease)
  return extend(lease, ttl)
end

function op.put(key, value, lease, revision, expected)
  if not time_left(lease) then return -1 end
  local current, holder = state(key)
  if (time_left(holder) and current or '') ~= expected then return 0 end
  call('PUBLISH', channel .. key, '')
  call('HSET', data, 'm' .. key, revision .. lease, 'v' .. key, value)
  if holder then call('ZREM', index, 'h' .. holder .. key) end
  call('ZADD', index, 0, 'k' .. key, 0, 'h' .. lease .. key)
  extend_key_expiry()
  return 1
end

function op.erase(key, expected)
  local current, holder = state(key)
  if current ~= expected or not time_left(holder) then return 0 end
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
    local left = time_left(lease)
    if left then
      local value = with_values == '1' and call('HGET', data, 'v' .. key) or ''
      size = size + #value
      page[#page + 1] = {key, revision, left, value}
    end
  end
  return page
end

-- The time until the job's next lease is due, or -1; its first lease; then each key's revision and
-- value, or ''.
function op.read(...)
  local first = call('ZRANGE', ends, 0, 0, 'WITHSCORES')[2]
  local found = {first and math.max(first - now, 0) or -1, call('HGET', data, 'e') or ''}
  for _, key in ipairs({...}) do
    local revision, lease = state(key)
    found[#found + 1] = time_left(lease) and {revision, call('HGET', data, 'v' .. key)} or ''
  end
  return found
end

-- The lease that ended last goes first, so that it need not wait for a large one.
local budget = sweep_size
for _, lease in ipairs(call('ZREVRANGEBYSCORE', ends, now, '-inf', 'LIMIT', 0, sweep_size)) do
  if budget > 0 then budget = sweep(lease, budget) end
end
return op[ARGV[2]](unpack(ARGV, 3))
)lua";

}  // namespace farpoint::rendezvous::redis
