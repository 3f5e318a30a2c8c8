package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
)

// notAnswered stands for the count of refused spans when the batch should be sent again.
const notAnswered = -1

// sender drives the SDK's exporter.
type sender struct {
	settings settings
	log      *slog.Logger
	exporter *otlptrace.Exporter
	retries  bool
}

// send returns how many spans of the batch the collector has refused for good.
//
// With retry, the exporter repeats what OTLP calls retryable, as the collector asks, until the time
// is up. So an error that comes sooner is a refusal. Without, no error can be told from an outage.
func (s *sender) send(ctx context.Context, batch []item, retry bool) (refused int, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.settings.timeout)
	defer cancel()
	if s.exporter == nil || s.retries != retry {
		s.hangUp()
		if s.exporter, err = otlptrace.New(ctx, s.client(retry)); err != nil {
			return notAnswered, err
		}
		s.retries = retry
	}
	spans := make([]sdktrace.ReadOnlySpan, len(batch))
	for i := range batch {
		spans[i] = batch[i].service.span(&batch[i], s.log)
	}
	if err = s.exporter.ExportSpans(ctx, spans); err == nil {
		return 0, nil
	}
	if count, partial := partlyRefused(err); partial {
		return min(count, len(batch)), err
	}
	// The exporter gives up at once on a name that does not resolve, but the collector may yet appear.
	if _, unsent := errors.AsType[*url.Error](err); unsent || !retry || ctx.Err() != nil {
		// A gRPC connection that is kept would come to wait two minutes between its dials.
		s.hangUp()
		return notAnswered, err
	}
	return len(batch), err
}

// partlyRefused reads a partial success from the error's text, since the SDK does not export its type.
func partlyRefused(err error) (count int, ok bool) {
	match := regexp.MustCompile(`(?s)OTLP partial success: .*\((\d+) spans rejected\)`).FindStringSubmatch(err.Error())
	if match == nil {
		return 0, false
	}
	count, _ = strconv.Atoi(match[1]) // Too large a number gives the largest.
	return count, true
}

// askedPause returns how long the collector has asked to be left alone. The exporter waits for that only until
// its time is up. The SDK exports neither the error that holds HTTP's Retry-After nor a way to see the answer.
func askedPause(err error) (pause time.Duration) {
	switch err := err.(type) { //nolint:errorlint // This walks the tree itself.
	case nil:
		return 0
	case interface{ GRPCStatus() *status.Status }:
		for _, detail := range err.GRPCStatus().Details() {
			if info, ok := detail.(*errdetails.RetryInfo); ok {
				return info.GetRetryDelay().AsDuration()
			}
		}
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			pause = max(pause, askedPause(inner))
		}
		return pause
	}
	if value := reflect.ValueOf(err); value.Kind() == reflect.Struct {
		if field := value.FieldByName("throttle"); field.CanInt() {
			return time.Duration(field.Int())
		}
	}
	return askedPause(errors.Unwrap(err))
}

// sdkLog keeps the SDK's complaints about variables in the log's format. It leaves out those about the ones that settings has judged.
func sdkLog(log *slog.Logger) logr.Logger {
	return funcr.New(func(_, text string) {
		if !strings.Contains(text, `"parse url"`) && !strings.Contains(text, `"parse duration"`) {
			log.Warn("OpenTelemetry's SDK reports a fault", "why", text)
		}
	}, funcr.Options{})
}

// client leaves the time limit to send. The SDK's default endpoints use TLS, and the specification's do not.
func (s *sender) client(retry bool) otlptrace.Client {
	policy := otlptracehttp.RetryConfig{Enabled: retry, InitialInterval: firstPause, MaxInterval: longestPause}
	if s.settings.grpc {
		options := []otlptracegrpc.Option{otlptracegrpc.WithTimeout(0), otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(policy))}
		if s.settings.endpoint == "" {
			options = append(options, otlptracegrpc.WithInsecure())
		} else if s.settings.dial != "" {
			options = append(options, otlptracegrpc.WithEndpointURL(s.settings.dial))
		}
		return otlptracegrpc.NewClient(options...)
	}
	// The SDK's own reading of the protocol minds the case, and lets a faulty value hide a good one.
	encoding := otlptracehttp.EncodingProtobuf
	if s.settings.json {
		encoding = otlptracehttp.EncodingJSON
	}
	options := []otlptracehttp.Option{otlptracehttp.WithTimeout(0), otlptracehttp.WithRetry(policy), otlptracehttp.WithEncoding(encoding)}
	if s.settings.endpoint == "" {
		options = append(options, otlptracehttp.WithInsecure())
	}
	return otlptracehttp.NewClient(options...)
}

func (s *sender) hangUp() {
	if s.exporter != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.exporter.Shutdown(ctx) // No export is under way, so nothing can be lost.
		s.exporter = nil
	}
}
