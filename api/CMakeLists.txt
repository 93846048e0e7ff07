mayfly_library(api
  SOURCES
    cli/bench.cc cli/client.cc cli/doctor.cc cli/local_agent.cc cli/out_folder.cc cli/run.cc
    cli/serve.cc cli/status_line.cc cli/uploads.cc
    http/base64.cc http/clipped_output.cc http/errors.cc http/exchange.cc http/parser.cc
    http/run_reply.cc http/run_request.cc http/run_routes.cc http/run_stream.cc http/server.cc
    http/websocket.cc
  USES agent)

mayfly_program(mayfly SOURCES cli/main.cc USES api CLI11::CLI11)
