//! The tower Layers of tower-sentinel, for HTTP, gRPC and any other service.
