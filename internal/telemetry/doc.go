// Package telemetry is how a process shows what it does: spans, which it exports
// by OTLP as the OTEL_* variables say; Prometheus metrics; and logs with trace ids.
//
// A daemon calls AddFlags and Flags.Start, and a command calls StartTracing. The only
// global that it sets is the SDK's logger, and nothing but Close waits for a collector.
//
// Of Heddle's packages it imports only sleep, trace, suggest and version, so any program may link it.
package telemetry
