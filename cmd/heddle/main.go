package main

import (
	"os"

	"github.com/heddle-scheduler/heddle/internal/cli"
	_ "github.com/heddle-scheduler/heddle/internal/startup"
)

func main() {
	if code, ok := actAsSlurm(os.Args); ok {
		os.Exit(code)
	}
	os.Exit(cli.Main(os.Args[1:], options()))
}
