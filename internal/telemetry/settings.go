package telemetry

import (
	"cmp"
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// settings is what Heddle reads of the OTEL_* variables. The SDK reads the rest
// itself: headers, certificates, compression, resource attributes and span limits.
type settings struct {
	grpc, json bool
	// dial is a URL for a gRPC endpoint of the form IP:PORT, which the SDK cannot parse.
	dial string
	// endpoint is empty if the protocol's default applies.
	endpoint string
	// sampler is nil unless one was chosen.
	sampler              sdktrace.Sampler
	queueSize, batchSize int
	delay, timeout       time.Duration
}

// environment reads variables as OpenTelemetry's specification asks: an empty one
// is unset, and one that makes no sense is reported and then counts as unset.
type environment struct {
	get func(string) string
	log *slog.Logger
}

// first returns the first of the variables that is set.
func (e environment) first(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(e.get(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

func (e environment) ignore(name, value, want string) {
	e.log.Warn("ignoring a variable", "name", name, "value", value, "want", want)
}

func (e environment) choice(known []string, names ...string) string {
	for _, name := range names {
		_, value := e.first(name)
		if slices.Contains(known, strings.ToLower(value)) {
			return strings.ToLower(value)
		} else if value != "" {
			e.ignore(name, value, "one of "+strings.Join(known, ", "))
		}
	}
	return ""
}

func (e environment) number(least, fallback int, names ...string) int {
	for _, name := range names {
		_, value := e.first(name)
		if n, err := strconv.ParseInt(value, 10, 32); err == nil && int(n) >= least {
			return int(n)
		} else if value != "" {
			e.ignore(name, value, "a whole number from "+strconv.Itoa(least)+" up")
		}
	}
	return fallback
}

// timeout takes zero to mean no limit.
func (e environment) timeout(fallback int, names ...string) time.Duration {
	return time.Duration(cmp.Or(e.number(0, fallback, names...), 1<<31-1)) * time.Millisecond
}

// exporter returns "otlp", "none" or "". The variable is a list.
func (e environment) exporter() (chosen string) {
	name, list := e.first("OTEL_TRACES_EXPORTER")
	for value := range strings.SplitSeq(strings.ToLower(list), ",") {
		switch value = strings.TrimSpace(value); value {
		case "":
		case "otlp":
			chosen = value
		case "none":
			chosen = cmp.Or(chosen, value)
		default:
			e.ignore(name, value, "otlp or none")
		}
	}
	return chosen
}

func (e environment) sampler() sdktrace.Sampler {
	name := e.choice([]string{
		"always_on", "always_off", "traceidratio", "parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio",
	}, "OTEL_TRACES_SAMPLER")
	name, followsParent := strings.CutPrefix(name, "parentbased_")
	sampler := sdktrace.AlwaysSample()
	switch name {
	case "":
		return nil
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		variable, value := e.first("OTEL_TRACES_SAMPLER_ARG")
		if ratio, err := strconv.ParseFloat(value, 64); err == nil && ratio >= 0 && ratio <= 1 {
			sampler = sdktrace.TraceIDRatioBased(ratio)
		} else if value != "" {
			e.ignore(variable, value, "a number from 0 to 1")
		}
	}
	if followsParent {
		return sdktrace.ParentBased(sampler)
	}
	return sampler
}

// settings reports false if nothing is to be exported. Unlike the specification's
// default, that is so until an endpoint or an exporter is named.
func (e environment) settings() (s settings, on bool) {
	variable, endpoint := e.first(exporterVariables("ENDPOINT")...)
	if e.choice([]string{"true", "false"}, "OTEL_SDK_DISABLED") == "true" {
		return s, false
	}
	if exporter := e.exporter(); exporter == "none" || exporter == "" && endpoint == "" {
		return s, false
	}
	s.endpoint = endpoint
	protocol := e.choice([]string{"http/protobuf", "http/json", "grpc"}, exporterVariables("PROTOCOL")...)
	s.grpc, s.json = protocol == "grpc", protocol == "http/json"
	// The SDK applies these two, but says nothing of a value that it does not know.
	e.choice([]string{"gzip", "none"}, exporterVariables("COMPRESSION")...)
	insecure := e.choice([]string{"true", "false"}, exporterVariables("INSECURE")...) == "true"
	if _, err := netip.ParseAddrPort(endpoint); err == nil && s.grpc {
		if s.dial = "https://" + endpoint; insecure {
			s.dial = "http://" + endpoint
		}
	}
	if endpoint != "" && !usable(cmp.Or(s.dial, endpoint), s.grpc) {
		// The SDK would send to its default instead. The value is left out, since a URL can hold a password.
		e.log.Warn("tracing is off, because its endpoint is not a URL such as http://collector:4318", "name", variable)
		return s, false
	}
	s.sampler = e.sampler()
	s.queueSize = e.number(1, sdktrace.DefaultMaxQueueSize, "OTEL_BSP_MAX_QUEUE_SIZE")
	s.batchSize = min(s.queueSize, e.number(1, sdktrace.DefaultMaxExportBatchSize, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"))
	s.delay = time.Duration(e.number(0, sdktrace.DefaultScheduleDelay, "OTEL_BSP_SCHEDULE_DELAY")) * time.Millisecond
	s.timeout = min(e.timeout(sdktrace.DefaultExportTimeout, "OTEL_BSP_EXPORT_TIMEOUT"),
		e.timeout(10_000, exporterVariables("TIMEOUT")...))
	return s, true
}

// exporterVariables returns the two names of one of the exporter's settings, with the one that holds first.
func exporterVariables(setting string) []string {
	return []string{"OTEL_EXPORTER_OTLP_TRACES_" + setting, "OTEL_EXPORTER_OTLP_" + setting}
}

// usable reports whether the SDK understands an endpoint. For gRPC it also takes NAME:PORT and unix:PATH.
func usable(endpoint string, grpc bool) bool {
	u, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	if u.Scheme == "http" || u.Scheme == "https" {
		return u.Host != ""
	}
	return grpc
}
