-- Takes a body to post and a number of seeded ids after `--`, and ends wrk's output with one line
-- of JSON. There is no response() hook: it would slow wrk until the load core set the pace.

function init(args)
  if args[1] ~= "" then
    wrk.method = "POST"
    wrk.body = args[1]
  end
  if wrk.path:find("$seeded_id", 1, true) then
    request = function()
      local number = math.random(tonumber(args[2])) - 1
      local id = string.format("%08x-%d", number * 2654435761 % 2 ^ 32, number)
      return wrk.format(nil, (wrk.path:gsub("%$seeded_id", id)))
    end
  end
end

function done(summary, latency)
  local e = summary.errors
  print(string.format(
    '{"calls":%d,"duration_us":%d,"p99_us":%d,"bad_statuses":%d,"socket_errors":%d}',
    summary.requests, summary.duration, latency:percentile(99),
    e.status, e.connect + e.read + e.write + e.timeout))
end
