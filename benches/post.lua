-- Posts the body given after `--`, and ends wrk's output with one line of JSON.
-- There is no response() hook: it would slow wrk until the load core set the pace.

function init(args)
  wrk.method = "POST"
  wrk.body = args[1]
end

function done(summary, latency)
  local e = summary.errors
  print(string.format(
    '{"calls":%d,"duration_us":%d,"p99_us":%d,"bad_statuses":%d,"socket_errors":%d}',
    summary.requests, summary.duration, latency:percentile(99),
    e.status, e.connect + e.read + e.write + e.timeout))
end
