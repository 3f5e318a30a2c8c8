package queueimport

import (
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/internal/queuefile"
)

func checkImport(t *testing.T, text string) {
	result, err := Convert("source", []byte(text))
	if err != nil {
		if !strings.Contains(err.Error(), "source") {
			t.Fatalf("the error does not name the file: %v", err)
		}
		return
	}
	if _, err := queuefile.Parse("result", []byte(result.Content)); err != nil {
		t.Fatalf("%v, in\n%s", err, result.Content)
	}
	for _, note := range result.Notes {
		if note.Reason == "" || note.Line < 0 {
			t.Fatalf("got the note %+v", note)
		}
	}
}

func FuzzYuniKorn(f *testing.F) {
	f.Add("partitions: [{name: default, queues: [{name: a, submitacl: 'bo lab', resources: {guaranteed: {vcore: 250m}, max: {memory: 2Gi}}, queues: [{name: b}]}]}]")
	f.Add("partitions: [{name: default, placementrules: [{name: user, parent: {name: fixed, value: a}}], queues: [{name: a, limits: [{users: ['*'], maxresources: {vcore: 1}}]}]}]")
	f.Add("data:\n  queues.yaml: |\n    partitions: [{name: default, queues: &q [{name: a, properties: {preemption.delay: 5s}}]}]")
	f.Fuzz(checkImport)
}

// The input is lines of KEY=VALUE, since few changes to XML leave it well formed.
func FuzzHadoop(f *testing.F) {
	f.Add("root.queues=a,b\nroot.a.capacity=${" + hadoopPrefix + "x}\nx=25\nroot.b.capacity=3w\nroot.a.user-limit-factor=2\nroot.b.maximum-capacity=50")
	f.Add("root.queues=p\nroot.p.queues=bo\nqueue-mappings=u:%user:p.%user,g:lab:bo\nroot.p.capacity=[memory=1Gi,vcores=40%]\nroot.maximum-application-lifetime=60")
	f.Fuzz(func(t *testing.T, lines string) { checkImport(t, configuration(strings.Split(lines, "\n")...)) })
}
