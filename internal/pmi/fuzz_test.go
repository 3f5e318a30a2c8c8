package pmi

import (
	"io"
	"strings"
	"testing"
	"unicode"
)

func FuzzConversation(f *testing.F) {
	const begin = "cmd=init pmi_version=1 pmi_subversion=1\n"
	f.Add(begin + "cmd=get_maxes\ncmd=put key=a value=b c=d\ncmd=barrier_in\ncmd=get key=a\ncmd=finalize\n")
	f.Add(begin + "cmd=get key=PMI_process_mapping\ncmd=lookup_name\ncmd=abort exitcode=256\n")
	f.Add("mcmd=spawn\n")
	f.Fuzz(func(t *testing.T, text string) {
		server := NewServer(Config{Name: "gang", Size: 1, LocalSize: 1, Blocks: []Block{{0, 1, 1}}})
		defer server.Close()
		var output strings.Builder
		abort := (&session{server: server}).converse(t.Context(), struct {
			io.Reader
			io.Writer
		}{strings.NewReader(text), &output})
		if abort != nil && (abort.Code < 1 || abort.Code > 255 || abort.Message == "") {
			t.Fatalf("it ends with %+v", abort)
		}
		unanswered := 0
		for range strings.Lines(text) {
			unanswered++
		}
		for answer := range strings.Lines(output.String()) {
			if unanswered--; !strings.HasPrefix(answer, "cmd=") || parse(answer)["rc"] == "" || len(answer) > maxLine {
				t.Fatalf("it answers %q", answer)
			}
		}
		if unanswered < 0 || (unanswered == 0) != (abort == nil) {
			t.Fatalf("%d lines have no answer, and it ends with %+v", unanswered, abort)
		}
	})
}

func FuzzPutAndGet(f *testing.F) {
	f.Add("a", "b c=d")
	f.Add(strings.Repeat("k", maxKey-1), strings.Repeat("v", maxValue-1))
	f.Add("value", "key=a")
	f.Fuzz(func(t *testing.T, key, value string) {
		if strings.ContainsFunc(key, unicode.IsSpace) || strings.Contains(value, "\n") || strings.TrimSpace(value) != value || strings.HasPrefix(key, "PMI_") {
			t.Skip()
		}
		server := NewServer(Config{Name: "gang", Size: 1, LocalSize: 1, Blocks: []Block{{0, 1, 1}}})
		defer server.Close()
		var output strings.Builder
		(&session{server: server}).converse(t.Context(), struct {
			io.Reader
			io.Writer
		}{strings.NewReader("cmd=init pmi_version=1 pmi_subversion=1\ncmd=put key=" + key + " value=" + value + "\ncmd=barrier_in\ncmd=get key=" + key + "\n"), &output})
		if answers := strings.Split(output.String(), "\n"); len(answers) > 3 && parse(answers[1])["rc"] == "0" && parse(answers[3])["value"] != value {
			t.Fatalf("what was put comes back as %q", answers[3])
		}
	})
}
