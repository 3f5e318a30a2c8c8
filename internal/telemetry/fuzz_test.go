package telemetry

import (
	"log/slog"
	"strings"
	"testing"
)

func FuzzVariables(f *testing.F) {
	f.Add("TRACES_EXPORTER=none,OTLP TRACES_SAMPLER=parentbased_traceidratio TRACES_SAMPLER_ARG=NaN BSP_MAX_QUEUE_SIZE=0")
	f.Add("EXPORTER_OTLP_ENDPOINT=a:1 EXPORTER_OTLP_PROTOCOL=grpc BSP_MAX_EXPORT_BATCH_SIZE=9999 BSP_EXPORT_TIMEOUT=0 BSP_SCHEDULE_DELAY=2147483647")
	f.Fuzz(func(t *testing.T, text string) {
		variables := map[string]string{}
		for word := range strings.FieldsSeq(text) {
			name, value, _ := strings.Cut(word, "=")
			variables["OTEL_"+name] = value
		}
		s, on := environment{func(name string) string { return variables[name] }, slog.New(slog.DiscardHandler)}.settings()
		if on && (s.batchSize < 1 || s.batchSize > s.queueSize || s.delay < 0 || s.timeout <= 0) {
			t.Fatalf("got %+v", s)
		}
	})
}
