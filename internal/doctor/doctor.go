package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Status is how much a finding matters.
type Status string

// A note is something to know, a warning something that works less well than it could, and a problem something that does not work.
const (
	OK      Status = "ok"
	Note    Status = "note"
	Warning Status = "warning"
	Problem Status = "problem"
)

// Finding is one result of a check.
type Finding struct {
	Check   string `json:"check"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	Advice  string `json:"advice"`
}

// Options says what to examine, beside the machine.
type Options struct {
	// Config is the path of a client's configuration, or "" for the default.
	Config string
	// JoinFile, if set, has a join token that this machine is to use.
	JoinFile string
	// Listen is where a manager on this machine would serve.
	Listen string
}

// Examine runs every check.
func Examine(ctx context.Context, options Options) []Finding {
	findings := slices.Concat(examineMachine(), []Finding{checkListen(ctx, options.Listen)})
	if options.JoinFile != "" {
		findings = append(findings, checkJoinFile(ctx, options.JoinFile)...)
	}
	return append(findings, examineCluster(ctx, options.Config)...)
}

// check makes the findings of the check with that name.
type check string

func (c check) finds(status Status, text string, args ...any) Finding {
	return Finding{Check: string(c), Status: status, Message: fmt.Sprintf(text, args...)}
}

// fails takes an error of Heddle's, which says what to do after its first semicolon.
func (c check) fails(status Status, err error) Finding {
	message, advice, _ := strings.Cut(err.Error(), "; ")
	return Finding{Check: string(c), Status: status, Message: message, Advice: advice}
}

func (f Finding) so(text string, args ...any) Finding {
	f.Advice = fmt.Sprintf(text, args...)
	return f
}
