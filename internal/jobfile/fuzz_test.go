package jobfile

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/heddle-scheduler/heddle/internal/jobspec"
)

func FuzzRead(f *testing.F) {
	f.Add("name: a\ntime: 1h\nsignal: USR1@1m\nenv: {A: b}\nrequire: {rack: 1}\ngroups: [{name: w, count: 4, command: [a, b], resources: {cpu: 0.5, mem: 1Gi}}]")
	f.Add("x-g: &g {command: a}\narray: 1-9:2%3\nafter_ok: [1]\nonly_nodes: n[1-3]\nartifacts: [a=http://h/a.tgz]\ngroups: [{<<: *g}]")
	f.Add("~")
	f.Add("kind: service\nports: [http]\nready_http: http/healthz\nimage: debian:12\nmounts: ['/a:/b:ro']\nlinger: 2s")
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Read("job.yaml", strings.NewReader(text))
		if err != nil {
			for line := range strings.Lines(err.Error()) {
				if !strings.Contains(line, "job.yaml") {
					t.Fatalf("a line of the error does not name the file: %v", err)
				}
			}
			return
		}
		if _, err := proto.Marshal(spec); err != nil || len(spec.Groups) == 0 {
			t.Fatalf("it cannot be sent, or has no group: %v, %v", spec, err)
		}
		if Finish(spec) != nil {
			return
		}
		if plan, err := jobspec.Check(spec); err == nil {
			if _, err := jobspec.NewPlan(plan.Spec, plan.Env); err != nil {
				t.Fatalf("a manager would take it, and then fail to load it: %v", err)
			}
		}
	})
}

func FuzzArtifact(f *testing.F) {
	for _, text := range []string{"a=https://h/a.tgz?b=c#sha256=" + strings.Repeat("A0", 32), "./a=b #c", "~/a", "file:///a#", "file://", "http:/a", "=a"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := &spec{}
		if AddArtifact(s, text) != nil {
			return
		}
		shown := FormatArtifact(s.Artifacts[0])
		if err := AddArtifact(s, shown); err != nil || FormatArtifact(s.Artifacts[1]) != shown || s.Artifacts[1].Name != s.Artifacts[0].Name {
			t.Fatalf("it is shown as %q, which gives %v, %v", shown, s.Artifacts, err)
		}
	})
}

func FuzzMount(f *testing.F) {
	for _, text := range []string{"/a:/b:ro", "a:rw", "/a:ro:rw", "/a:b", ":ro"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := &spec{}
		if AddMount(s, text) != nil {
			return
		}
		shown := FormatMount(s.Image.Mounts[0])
		if err := AddMount(s, shown); err != nil || FormatMount(s.Image.Mounts[1]) != shown || s.Image.Mounts[0].ReadOnly != strings.HasSuffix(text, ":ro") {
			t.Fatalf("it is shown as %q, which gives %v, %v", shown, s.Image.Mounts, err)
		}
	})
}

func FuzzSettings(f *testing.F) {
	for _, text := range []string{"", "guests:sigusr1@5m", "8080/healthz", "n[1-3]", "oci:a", "debian:12", "-2147483648", "1h", "yes", "\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for key := range settings {
			once, twice := &spec{}, &spec{}
			if Set(once, key, text) != nil {
				continue
			}
			if _, err := proto.Marshal(once); err != nil {
				t.Errorf("as %s it cannot be sent: %v", key, err)
			}
			// A flag may repeat what a file has said.
			if errors.Join(Set(twice, key, text), Set(twice, key, text)) != nil || !proto.Equal(once, twice) {
				t.Errorf("as %s it gives %.200v, and the second time %.200v", key, once, twice)
			}
		}
	})
}
