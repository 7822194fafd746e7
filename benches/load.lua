-- Takes the numbers of seeded ids and of agents after `--`, and a body to post on standard input.
-- It ends wrk's output with one line of JSON. There is no response() hook: it would slow wrk until
-- the load core set the pace.

function init(args)
  local records, agents, body = tonumber(args[1]), tonumber(args[2]), io.read("*a")
  if body ~= "" then
    wrk.method, wrk.body = "POST", body
  end
  if wrk.path:find("$seeded_id", 1, true) then
    request = function()
      local number = math.random(records) - 1
      local id = string.format("%08x%024x", number * 2654435761 % 2 ^ 32, number)
      return wrk.format(nil, (wrk.path:gsub("%$seeded_id", id)))
    end
  elseif agents > 1 and body ~= "" then
    -- Every agent is called, each with its own caller's token.
    local requests, authorization = {}, wrk.headers["Authorization"]
    for number = 0, agents - 1 do
      wrk.headers["Authorization"] = authorization:gsub("%d+$", number)
      requests[number + 1] = wrk.format(nil, (wrk.path:gsub("%d+$", number)))
    end
    request = function() return requests[math.random(agents)] end
  end
end

function done(summary)
  local e = summary.errors
  print(string.format(
    '{"calls":%d,"duration_us":%d,"bad_statuses":%d,"socket_errors":%d}',
    summary.requests, summary.duration, e.status, e.connect + e.read + e.write + e.timeout))
end
