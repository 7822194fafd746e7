-- Webhooks and their queues. Only the first delivery of each queue is in `due`.

local LEASE_MS = 5000
local MAX_SCANNED = 10000

local function advance(hook)
  local first = call('LINDEX', key('queue', hook), 0)
  if first then call('ZADD', key('due'), 'NX', 0, first) end
end

local function count_bytes(hook, bytes)
  call('HINCRBY', key('queued-bytes'), 'all', bytes)
  if call('HINCRBY', key('queued-bytes'), hook, bytes) == 0 then call('HDEL', key('queued-bytes'), hook) end
end

local function drop_delivery(hook, id)
  count_bytes(hook, 0 - call('HSTRLEN', key('delivery', id), 'body'))
  call('LREM', key('queue', hook), 1, id)
  call('ZREM', key('due'), id)
  call('DEL', key('delivery', id))
end

local function unlist(webhook)
  if given(webhook.task_id) then call('LREM', key('webhooks', webhook.source, webhook.task_id), 0, webhook.key) end
end

local function drop_webhook(hook)
  call('ZREM', key('webhook-expiry'), hook)
  local webhook = load(call('GET', key('webhook', hook)))
  if not webhook then return end
  for _, id in ipairs(call('LRANGE', key('queue', hook), 0, -1)) do drop_delivery(hook, id) end
  unlist(webhook)
  call('DEL', key('webhook', hook))
end

local function webhooks_of(source, task_id)
  local found = {}
  for _, hook in ipairs(call('LRANGE', key('webhooks', source, task_id), 0, -1)) do
    found[#found + 1] = call('GET', key('webhook', hook)) or nil
  end
  return found
end

local function touch_webhook(webhook, limits)
  local lifetime = given(webhook.task_id) and limits.retention or limits.unconfirmed
  call('ZADD', key('webhook-expiry'), now + lifetime, webhook.key)
end

-- Puts the queue of `old` ahead of that of `new`.
local function take_over(old, new)
  local displaced = call('LINDEX', key('queue', new), 0)
  if displaced then call('ZREM', key('due'), displaced) end
  for _ = 1, call('LLEN', key('queue', old)) do
    local id = call('RPOPLPUSH', key('queue', old), key('queue', new))
    local bytes = call('HSTRLEN', key('delivery', id), 'body')
    count_bytes(old, 0 - bytes)
    count_bytes(new, bytes)
    call('HSET', key('delivery', id), 'webhook', new)
  end
  drop_webhook(old)
  advance(new)
end

local function enqueue(hook, body, limits)
  local webhook = load(call('GET', key('webhook', hook)))
  local bytes = call('HMGET', key('queued-bytes'), hook, 'all')
  if not webhook
    or call('LLEN', key('queue', hook)) >= limits.queued
    or tonumber(bytes[1] or 0) >= limits.webhook_bytes
    or tonumber(bytes[2] or 0) + #body > limits.queue_bytes
  then
    return REFUSED
  end
  local id = call('INCR', key('last-delivery'))
  call('HSET', key('delivery', id), 'webhook', hook, 'caller', webhook.caller, 'attempts', 0, 'body', body)
  call('RPUSH', key('queue', hook), id)
  count_bytes(hook, #body)
  touch_webhook(webhook, limits)
  advance(hook)
  return DONE
end

function operations.put_webhook(args)
  local webhook, others, namesake = args.webhook, 0, nil
  for _, json in ipairs(given(webhook.task_id) and webhooks_of(webhook.source, webhook.task_id) or {}) do
    local other = decode(json)
    if other.key ~= webhook.key then
      if given(other.config_id) and other.config_id == webhook.config_id then
        namesake = other.key
      else
        others = others + 1
      end
    end
  end
  if others >= args.limits.webhooks then return REFUSED end
  local known = load(call('GET', key('webhook', webhook.key)))
  if known then
    unlist(known)
    known.task_id, known.config_id = webhook.task_id, webhook.config_id
  end
  call('SET', key('webhook', webhook.key), encode(known or webhook))
  touch_webhook(webhook, args.limits)
  if given(webhook.task_id) then call('RPUSH', key('webhooks', webhook.source, webhook.task_id), webhook.key) end
  if namesake then take_over(namesake, webhook.key) end
  return DONE
end

function operations.remove_webhook(args)
  for _, json in ipairs(webhooks_of(args.source, args.task_id)) do
    local webhook = decode(json)
    if (given(webhook.config_id) or webhook.task_id) == args.config_id then drop_webhook(webhook.key) end
  end
  return REFUSED
end

function operations.webhook(hook)
  return { call('GET', key('webhook', hook)) or nil }
end

function operations.webhooks(args)
  return webhooks_of(args.source, args.task_id)
end

function operations.notify(args)
  return enqueue(args.key, ARGV[3], args.limits)
end

function operations.attempt(args)
  even_if_full()
  local delivery = key('delivery', args.id)
  local hook = call('HGET', delivery, 'webhook')
  if hook and given(args.wait_ms) then
    call('HINCRBY', delivery, 'attempts', 1)
    call('HDEL', delivery, 'is_leased')
    call('ZADD', key('due'), 'XX', now_ms + args.wait_ms, args.id)
  elseif hook then
    drop_delivery(hook, args.id)
    advance(hook)
  end
  return REFUSED
end

-- A delivery that is handed out is due again in a moment, unless its proxy still reports it as busy.
function operations.due(args)
  even_if_full()
  local found, is_busy = {}, {}
  for _, caller in ipairs(args.callers) do is_busy[caller] = true end
  for _, id in ipairs(args.deliveries) do
    if call('HEXISTS', key('delivery', id), 'is_leased') == 1 then call('ZADD', key('due'), 'XX', now_ms + LEASE_MS, id) end
  end
  local scanned = #args.callers > 0 and MAX_SCANNED or args.limit
  for _, id in ipairs(call('ZRANGEBYSCORE', key('due'), '-inf', now_ms, 'LIMIT', 0, scanned)) do
    if #found == args.limit * 4 then break end
    local delivery = key('delivery', id)
    if not is_busy[call('HGET', delivery, 'caller')] then
      local fields = call('HMGET', delivery, 'webhook', 'attempts', 'body')
      local webhook = fields[1] and call('GET', key('webhook', fields[1]))
      if webhook then
        call('HSET', delivery, 'is_leased', 1)
        call('ZADD', key('due'), now_ms + LEASE_MS, id)
        for _, text in ipairs({ id, webhook, fields[2], fields[3] }) do found[#found + 1] = text end
      else
        call('ZREM', key('due'), id)
      end
    end
  end
  return found
end
