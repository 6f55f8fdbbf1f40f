version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # A call and its streaming twin take the same messages.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
