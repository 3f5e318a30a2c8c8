package jobspec

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	heddlev1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
)

func letters(n int) string { return strings.Repeat("x", n) }

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	return names
}

func keyed[V any](n int, value V) map[string]V {
	all := map[string]V{}
	for _, name := range numbered(n) {
		all[name] = value
	}
	return all
}

// bothSides takes the limit as docs/limits.md has it, and not from the code's constant.
func bothSides(t *testing.T, what string, limit int, shown string, try func(n int) error) {
	t.Helper()
	if err := try(limit); err != nil {
		t.Errorf("%s, at %d: %v", what, limit, err)
	}
	if shown == "" {
		shown = fmt.Sprint(limit)
	}
	if err := try(limit + 1); err == nil || !regexp.MustCompile(`\b`+shown+`\b`).MatchString(err.Error()) {
		t.Errorf("%s, past %d: %v; want a refusal with %s", what, limit, err, shown)
	}
}

// padTo makes a message that many bytes, with a part that is long enough for its length's prefix not to change.
func padTo(n int, m proto.Message, set func(string)) {
	const least = 20_000
	set(letters(least))
	set(letters(least + n - proto.Size(m)))
}

func TestLimitsOfAJob(t *testing.T) {
	type spec = *heddlev1.JobSpec
	groups := func(s spec, n int) {
		s.Groups = nil
		for _, name := range numbered(n) {
			s.Groups = append(s.Groups, &heddlev1.Group{Name: name, Command: []string{"a"}})
		}
	}
	seconds := func(n int) *durationpb.Duration { return &durationpb.Duration{Seconds: int64(n)} }
	const days3650 = 3650 * 86400
	for _, c := range []struct {
		what  string
		limit int
		shown string
		edit  func(s spec, n int)
	}{
		{"an array's count", 4_000_000, "", func(s spec, n int) { s.Kind, s.Groups[0].Count = "array", int32(n) }},
		{"an array's ranks", 4_000_000, "", func(s spec, n int) { s.Array = fmt.Sprint("1-", n) }},
		{"a rank", 2_147_483_647, "", func(s spec, n int) { s.Array = fmt.Sprint("0,", n) }},
		{"an array's pieces", 200_000, "", func(s spec, n int) { s.Array = fmt.Sprintf("0-%d:2,1-%[1]d:2", n-1) }},
		{"a gang's tasks", 100_000, "", func(s spec, n int) { s.Groups[0].Count = int32(n) }},
		{"a service's tasks", 10_000, "", func(s spec, n int) { s.Kind, s.Groups[0].Count = "service", int32(n) }},
		{"ports", 16, "", func(s spec, n int) { s.Ports = numbered(n) }},
		{"a port's name", 32, "a letter and then up to 31", func(s spec, n int) { s.Ports = []string{letters(n)} }},
		{"an array's groups", 10_000, "", func(s spec, n int) { s.Kind = "array"; groups(s, n) }},
		{"a gang's groups", 64, "", groups},
		{"a service's groups", 1, "one group", func(s spec, n int) { s.Kind = "service"; groups(s, n) }},
		{"the specification", 1 << 20, "", func(s spec, n int) {
			s.Env = keyed(8, letters(125_000))
			padTo(n, s, func(text string) { s.Env["pad"] = text })
		}},
		{"an argument", 128<<10 - 1, "", func(s spec, n int) { s.Groups[0].Command = []string{"a", letters(n)} }},
		{"a variable", 128<<10 - 1, "", func(s spec, n int) { s.Env = map[string]string{"A": letters(n - len("A="))} }},
		{"a script", 512 << 10, "512 KiB", func(s spec, n int) { s.Script = []byte("#!a\n" + letters(n-4)) }},
		{"only_nodes", 4096, "", func(s spec, n int) { s.OnlyNodes = numbered(n) }},
		{"exclude_nodes", 4096, "", func(s spec, n int) { s.ExcludeNodes = numbered(n) }},
		{"its name", 200, "", func(s spec, n int) { s.Name = letters(n) }},
		{"a group's name", 200, "", func(s spec, n int) { s.Groups[0].Name = letters(n) }},
		{"dependencies", 1000, "", func(s spec, n int) { s.AfterOk, s.AfterAny = []string{"1"}, numbered(n-1) }},
		{"retries", 1000, "", func(s spec, n int) { s.Retries = int32(n) }},
		{"artifacts", 64, "", func(s spec, n int) {
			for _, name := range numbered(n) {
				s.Artifacts = append(s.Artifacts, &heddlev1.Artifact{Url: "file:///" + name})
			}
		}},
		{"a URL", 8 << 10, "", func(s spec, n int) { s.Artifacts = []*heddlev1.Artifact{{Name: "a", Url: "file:///" + letters(n-8)}} }},
		{"mounts", 64, "", func(s spec, n int) {
			s.Image = &heddlev1.Image{Reference: "a", Mounts: slices.Repeat([]*heddlev1.Mount{{Source: "/a"}}, n)}
		}},
		{"the time limit", days3650, "3650d", func(s spec, n int) { s.Time = seconds(n) }},
		{"the launch timeout", days3650, "3650d", func(s spec, n int) { s.LaunchTimeout = seconds(n) }},
		{"the idle timeout", days3650, "3650d", func(s spec, n int) { s.Kind, s.IdleTimeout = "master", seconds(n) }},
		{"labels", 64, "", func(s spec, n int) { s.Require = keyed(n, "a") }},
		{"a label's key", 128, "", func(s spec, n int) { s.Require = map[string]string{letters(n): "a"} }},
		{"a label's value", 128, "", func(s spec, n int) { s.Require = map[string]string{"a": letters(n)} }},
		{"named resources", 32, "", func(s spec, n int) { s.Groups[0].Resources = keyed(n, 1.0) }},
		{"a resource's name", 63, "", func(s spec, n int) { s.Groups[0].Resources = map[string]float64{letters(n): 1} }},
		{"memory", 64 << 40, "64Ti", func(s spec, n int) { s.Groups[0].Resources = map[string]float64{"mem": float64(n)} }},
		{"thousandths of a core", 1e12, "1000000000", func(s spec, n int) { s.Groups[0].Resources = map[string]float64{"cpu": float64(n) / 1000} }},
		{"decimals of a core", 3, "0.001", func(s spec, n int) { s.Groups[0].Resources = map[string]float64{"cpu": math.Pow10(-n)} }},
	} {
		bothSides(t, c.what, c.limit, c.shown, func(n int) error {
			s := &heddlev1.JobSpec{Groups: []*heddlev1.Group{{Command: []string{"a"}}}}
			c.edit(s, n)
			_, err := Check(s)
			return err
		})
	}
}

func TestLimitsOfAMaster(t *testing.T) {
	ask := func(ask *heddlev1.Ask) error {
		_, err := CheckAsk(ask, 0)
		return err
	}
	bothSides(t, "an ask", 10_000, "", func(n int) error { return ask(&heddlev1.Ask{Name: "a", Count: int32(n)}) })
	bothSides(t, "a gang ask", 1000, "", func(n int) error { return ask(&heddlev1.Ask{Name: "a", Gang: true, Count: int32(n)}) })
	bothSides(t, "preferred nodes", 64, "", func(n int) error { return ask(&heddlev1.Ask{Name: "a", Prefer: numbered(n)}) })
	bothSides(t, "an ask's name", 200, "", func(n int) error { return ask(&heddlev1.Ask{Name: letters(n)}) })

	type launch = heddlev1.LaunchTaskRequest
	bothSides(t, "a task's name", 200, "", func(n int) error { return CheckLaunch(&launch{Name: letters(n), Command: []string{"a"}}) })
	bothSides(t, "a version", 200, "", func(n int) error { return CheckLaunch(&launch{Name: "a", Version: letters(n), Command: []string{"a"}}) })
	for what, beside := range map[string]*heddlev1.Host{"a launch": nil, "a guest's launch": {}} {
		bothSides(t, what, 64<<10, "", func(n int) error {
			request := &launch{Name: "a", Beside: beside}
			padTo(n, request, func(text string) { request.Command = []string{text} })
			return CheckLaunch(request)
		})
	}
}

func TestLimitsOfAShim(t *testing.T) {
	node := func(name string, labels map[string]string) error {
		_, _, err := CheckShimNode(&heddlev1.ShimNode{Name: name, Labels: labels})
		return err
	}
	bothSides(t, "a node's labels", 4096, "", func(n int) error { return node("a", keyed(n, "a")) })
	bothSides(t, "a node's name", 512, "", func(n int) error { return node(letters(n), nil) })
	bothSides(t, "a label's key", 512, "", func(n int) error { return node("a", map[string]string{letters(n): "a"}) })
	bothSides(t, "a label's value", 512, "", func(n int) error { return node("a", map[string]string{"a": letters(n)}) })

	ask := func(id string, gang bool, parts, count int) error {
		part := &heddlev1.ShimPart{Count: int32(count), Resources: map[string]float64{"cpu": 1}}
		_, err := CheckShimAsk(&heddlev1.ShimAsk{Id: id, Gang: gang, Parts: slices.Repeat([]*heddlev1.ShimPart{part}, parts)})
		return err
	}
	bothSides(t, "an id", 512, "", func(n int) error { return ask(letters(n), false, 1, 1) })
	bothSides(t, "an ask", 1_000_000, "", func(n int) error { return ask("a", false, 1, n) })
	bothSides(t, "a gang", 10_000, "", func(n int) error { return ask("a", true, 1, n) })
	bothSides(t, "a gang's parts", 64, "", func(n int) error { return ask("a", true, n, 1) })
}
