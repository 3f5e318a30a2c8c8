package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/heddle-scheduler/heddle/internal/version"
)

func main() {
	o, err := parseOptions(os.Args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "heddle-kube: %v; see heddle-kube --help\n", err)
		os.Exit(2)
	case o.version:
		fmt.Println("heddle-kube", version.String())
		return
	}
	daemon, err := o.telemetry.Start("heddle-kube")
	if err != nil {
		fmt.Fprintln(os.Stderr, "heddle-kube:", err)
		os.Exit(1)
	}
	klog.SetSlogLogger(daemon.Log)
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(signalled, stop) // A second signal kills.
	if err = run(signalled, o, daemon); err != nil {
		daemon.Log.Error("stopping", "error", err)
	}
	if daemon.Close(); err != nil {
		os.Exit(1)
	}
}
