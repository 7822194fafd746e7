-- What only a fleet needs: which proxies live, and rates that they spend together.

-- A proxy that is silent for this long is taken for dead.
local HOST_TIMEOUT_MS = 6000
-- With no heartbeat from anyone for this long, it was Redis that was away.
local OUTAGE_MS = 2000

-- Returns the format of what is stored.
function operations.heartbeat(args)
  local format = call('GET', key('format')) or args.format
  if format == args.format then
    even_if_full()
    call('SET', key('format'), format)
    call('SET', key('host', args.host), 1, 'PX', HOST_TIMEOUT_MS)
    call('SET', key('steady-since'), call('GET', key('steady-since')) or now_ms, 'PX', OUTAGE_MS)
  end
  return { format }
end

function operations.check_room()
  call('SET', key('room'), 1, 'PX', OUTAGE_MS)
  return DONE
end

-- Each task's name, and then its host, or '' if that is gone.
function operations.unfinished()
  -- After an outage every proxy gets time to come back.
  local is_steady = now_ms - (call('GET', key('steady-since')) or now_ms) > HOST_TIMEOUT_MS
  local found = call('HGETALL', key('unfinished'))
  for position = 2, #found, 2 do
    if is_steady and call('EXISTS', key('host', found[position])) == 0 then found[position] = '' end
  end
  return found
end

-- Spends one call of every rate, or of none and returns the microseconds to wait.
-- Calls are counted rather than time, so that an edited rate keeps what was spent.
function operations.spend(rates)
  local micros, wait = now * 1e6 + clock[2], 0
  for _, rate in ipairs(rates) do
    local last = call('HMGET', key('rate', rate.name), 'spent', 'at')
    local refilled = math.max(micros - (last[2] or micros), 0) / rate.micros
    rate.spent = math.max(math.min(tonumber(last[1] or 0), rate.burst) - refilled, 0) + 1
    wait = math.max(wait, (rate.spent - rate.burst) * rate.micros)
  end
  if wait > 0 then return { string.format('%.0f', wait) } end
  for _, rate in ipairs(rates) do
    call('HSET', key('rate', rate.name), 'spent', rate.spent, 'at', micros)
    call('PEXPIRE', key('rate', rate.name), math.ceil(rate.spent * rate.micros / 1000))
  end
  return {}
end
