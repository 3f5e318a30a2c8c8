package cli

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func FuzzSSHArguments(f *testing.F) {
	f.Add("-x -o A=b ada@n1 -n -- orted -n 1")
	f.Add("-nlada -- -n1 a")
	f.Add("-p")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		host, words, noInput := parseSSH(args)
		before := args[:len(args)-len(words)]
		if !slices.Equal(words, args[len(before):]) || host == "" && len(words) > 0 || strings.Contains(host, "@") {
			t.Fatalf("got the host %q and the command %q", host, words)
		}
		if again, _, still := parseSSH(before); again != host || still != noInput {
			t.Fatalf("the command %q counts among the options", words)
		}
	})
}

func FuzzForward(f *testing.F) {
	for _, text := range []string{"8888:web", "0:a", "65535:a", "65536:a", "-1:a", "1:a:b", "web"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		local, name, err := parseForward(text)
		if err != nil {
			if !strings.Contains(err.Error(), strconv.Quote(text)) {
				t.Fatalf("the error does not quote the text: %v", err)
			}
			return
		}
		if port, err := strconv.Atoi(local); err != nil || port < 0 || port > 65535 || name == "" || local+":"+name != text {
			t.Fatalf("got %q and %q", local, name)
		}
	})
}

func FuzzCard(f *testing.F) {
	f.Add("cluster: west\nmanagers: ['a:1']\nca: |\n  x\n")
	f.Add("managers: a:1\nuser: ada\ntoken: t\n")
	f.Fuzz(func(t *testing.T, text string) {
		card, err := parseCard("west.yaml", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "west.yaml") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		if _, err := proto.Marshal(card); err != nil {
			t.Fatalf("it cannot be sent: %v", err)
		}
	})
}
