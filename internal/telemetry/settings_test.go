package telemetry

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

// These tests only read variables, so nothing is dialled.
const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.invalid:4318"

func read(log *lines, entries ...string) (settings, bool) {
	variables := map[string]string{}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	if log == nil {
		log = &lines{}
	}
	return environment{func(name string) string { return variables[name] }, NewLog(log, false, slog.LevelInfo)}.settings()
}

func TestWhatTurnsTracingOn(t *testing.T) {
	for _, c := range []struct {
		env       string
		on, warns bool
	}{
		{env: ""},
		{env: "OTEL_SERVICE_NAME=x OTEL_EXPORTER_OTLP_ENDPOINT="},
		{env: endpoint, on: true},
		{env: "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=https://collector.invalid/spans", on: true},
		{env: "OTEL_TRACES_EXPORTER=otlp", on: true},
		{env: "OTEL_TRACES_EXPORTER=zipkin,OTLP", on: true, warns: true},
		{env: "OTEL_TRACES_EXPORTER=zipkin", warns: true},
		{env: endpoint + " OTEL_TRACES_EXPORTER=none"},
		{env: endpoint + " OTEL_SDK_DISABLED=True"},
		{env: endpoint + " OTEL_SDK_DISABLED=1", on: true, warns: true},
		{env: "OTEL_EXPORTER_OTLP_ENDPOINT=collector.invalid:4317", warns: true},
		{env: "OTEL_EXPORTER_OTLP_ENDPOINT=collector.invalid:4317 OTEL_EXPORTER_OTLP_PROTOCOL=grpc", on: true},
		{env: "OTEL_EXPORTER_OTLP_ENDPOINT=192.0.2.1:4317 OTEL_EXPORTER_OTLP_PROTOCOL=grpc", on: true},
		{env: "OTEL_EXPORTER_OTLP_ENDPOINT=192.0.2.1:4317", warns: true},
		{env: endpoint + " OTEL_EXPORTER_OTLP_COMPRESSION=zstd", on: true, warns: true},
		{env: endpoint + " OTEL_EXPORTER_OTLP_TRACES_INSECURE=1", on: true, warns: true},
	} {
		log := &lines{}
		if _, on := read(log, strings.Fields(c.env)...); on != c.on || log.count("WARN") > 0 != c.warns {
			t.Errorf("%q: on is %v, with the log %q", c.env, on, &log.text)
		}
	}
}

func TestValuesThatMakeNoSenseCountAsUnset(t *testing.T) {
	log := &lines{}
	got, _ := read(log, endpoint, "OTEL_BSP_MAX_QUEUE_SIZE=0", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=many", "OTEL_BSP_SCHEDULE_DELAY=-1",
		"OTEL_BSP_EXPORT_TIMEOUT=5s", "OTEL_EXPORTER_OTLP_PROTOCOL=udp", "OTEL_TRACES_SAMPLER=xray")
	want := settings{endpoint: got.endpoint, queueSize: 2048, batchSize: 512, delay: 5 * time.Second, timeout: 10 * time.Second}
	if got != want || log.count("ignoring a variable") != 6 {
		t.Errorf("got %+v, with the log:\n%s", got, &log.text)
	}
}

func TestTheVariablesForTracesComeFirst(t *testing.T) {
	got, _ := read(nil, endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc",
		"OTEL_EXPORTER_OTLP_TIMEOUT=1000", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT=0", "OTEL_BSP_MAX_QUEUE_SIZE=100")
	if !got.grpc || got.timeout != 30*time.Second || got.batchSize != 100 {
		t.Errorf("got %+v", got)
	}
}

func TestAFaultyVariableForTracesLeavesTheGeneralOne(t *testing.T) {
	got, _ := read(nil, endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=HTTP/JSON", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=udp",
		"OTEL_EXPORTER_OTLP_TIMEOUT=1000", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT=5s")
	if !got.json || got.timeout != time.Second {
		t.Errorf("got %+v", got)
	}
}

func TestABareAddressHasTLSUnlessItIsCalledInsecure(t *testing.T) {
	for insecure, want := range map[string]string{"": "https://[::1]:4317", "TRUE": "http://[::1]:4317"} {
		got, _ := read(nil, "OTEL_EXPORTER_OTLP_ENDPOINT=[::1]:4317", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_INSECURE="+insecure)
		if got.dial != want {
			t.Errorf("%q: %q, want %q", insecure, got.dial, want)
		}
	}
}

func TestAPortAloneIsOnLoopback(t *testing.T) {
	for given, want := range map[string]string{
		"9420": "127.0.0.1:9420", ":9420": "127.0.0.1:9420", "0.0.0.0:9420": "0.0.0.0:9420", "[::1]:0": "[::1]:0", "host": "", "70000": "", "": "",
	} {
		if got, err := metricsAddress(given); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q and %v", given, got, err)
		}
	}
}
