-- Counts, the history's entries, stops and held sends. An entry is its position, its time and its events.

-- A page of entries ends once it has this much.
local PAGE_BYTES = 256 * 1024

function conditions.below(args)
  return tonumber(call('HGET', key('counts', args.group), args.name) or 0) < tonumber(args.value)
end

function changes.add(args)
  call('HINCRBY', key('counts', args.group), args.name, args.value)
  call('EXPIRE', key('counts', args.group), args.retention)
end

function changes.raise(args)
  if conditions.below(args) then call('HSET', key('counts', args.group), args.name, args.value) end
  call('EXPIRE', key('counts', args.group), args.retention)
end

function changes.append(args, settings)
  local log, events = key('entries', args.log), ARGV[args.body]
  local position = call('HINCRBY', key('entry-positions'), args.log, #events)
  call('ZREMRANGEBYSCORE', log, '-inf', string.format('%.0f', position - args.max_bytes))
  -- Two go for each that comes, so that those past the retention drain away.
  for _, entry in ipairs(call('ZRANGE', log, 0, 1)) do
    if tonumber(entry:match('^%d+ (%d+)')) < now - settings.retention then call('ZREM', log, entry) end
  end
  position = string.format('%.0f', position)
  call('ZADD', log, position, position .. ' ' .. now .. ' ' .. events)
  call('EXPIRE', log, settings.retention)
end

function conditions.record_is(args)
  return (call('HGET', key(args.table), args.name) or '') == (given(args.record) or '')
end

function conditions.record_exists(args)
  return call('HEXISTS', key(args.table), args.name) == 1
end

function conditions.fewer_records(args)
  local count = 0
  for _, name in ipairs(call('HKEYS', key(args.table))) do count = count + (name:sub(1, #args.start) == args.start and 1 or 0) end
  return count < args.limit
end

function changes.set_record(args)
  if given(args.record) then call('HSET', key(args.table), args.name, args.record) else call('HDEL', key(args.table), args.name) end
end

function operations.counts(group)
  return call('HGETALL', key('counts', group))
end

-- Each one's position, and then its events.
function operations.entries(args)
  local found, last = {}, string.format('%.0f', args.after + PAGE_BYTES)
  local log, first = key('entries', args.log), '(' .. args.after
  local entries = call('ZRANGEBYSCORE', log, first, last)
  for _, entry in ipairs(entries[1] and entries or call('ZRANGEBYSCORE', log, first, '+inf', 'LIMIT', 0, 1)) do
    local position, start = entry:match('^(%d+) %d+ ()')
    found[#found + 1], found[#found + 2] = position, entry:sub(start)
  end
  return found
end

function operations.records(name)
  return call('HVALS', key(name))
end
