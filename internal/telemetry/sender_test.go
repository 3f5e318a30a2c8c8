package telemetry

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/heddle-scheduler/heddle/internal/telemetry/otlptest"
)

func TestAPauseThatTheCollectorAsksForIsRead(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		tracer, receiver, _ := start(t, protocol)
		receiver.Set(otlptest.Throttling)
		s := &sender{settings: tracer.queue.settings, log: tracer.queue.log}
		defer s.hangUp()
		batch := []item{{Fact: facts(1)[0], service: tracer.service}}
		if _, err := s.send(t.Context(), batch, false); askedPause(err) != otlptest.Pause {
			t.Errorf("a pause of %v is read from: %v", askedPause(err), err)
		}
		// A try that runs out during the pause must tell of it too. On a busy machine it can run out before the answer.
		patience, cancel := context.WithTimeout(t.Context(), patient)
		defer cancel()
		for s.settings.timeout = 100 * time.Millisecond; ; s.settings.timeout *= 2 {
			refused, err := s.send(patience, batch, true)
			if refused == notAnswered && askedPause(err) == otlptest.Pause {
				return
			} else if patience.Err() != nil {
				t.Fatalf("%d refused, and a pause of %v from: %v", refused, askedPause(err), err)
			}
		}
	})
}

func TestTheProtocolsCaseDoesNotMatter(t *testing.T) {
	tracer, receiver, _ := start(t, "OTEL_EXPORTER_OTLP_PROTOCOL=HTTP/JSON")
	tracer.Record(facts(1)...)
	awaitEmpty(t, tracer)
	if got := receiver.Header().Get("Content-Type"); got != "application/json" {
		t.Errorf("the request was in %q", got)
	}
}

func TestGRPCReachesABareAddress(t *testing.T) {
	unused, receiver, log := start(t, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_INSECURE=true")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", strings.TrimPrefix(os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT"), "http://"))
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", otlptest.Start(t).URL)
	tracer := StartTracing("tested", unused.queue.log)
	defer tracer.Close(0)
	tracer.Record(facts(1)...)
	if receiver.AwaitSpan("tested", "0"); log.count("SDK") > 0 {
		t.Error("the SDK's complaint about the address was logged")
	}
}

func TestTheSDKsComplaintsGoToTheLog(t *testing.T) {
	tracer, receiver, log := start(t, "OTEL_EXPORTER_OTLP_HEADERS=Bearer secret")
	tracer.Record(facts(1)...)
	if receiver.AwaitSpan("tested", "0"); log.count("SDK reports a fault") != 1 || log.count("secret") > 0 {
		t.Errorf("the log has %d complaints, and the header's text %d times", log.count("SDK reports a fault"), log.count("secret"))
	}
}
