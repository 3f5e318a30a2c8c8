package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"
)

const module = "github.com/heddle-scheduler/heddle/"

// linked returns every package that a program links.
func linked(t *testing.T, program string) []string {
	output, err := exec.Command("go", "list", "-deps", module+"cmd/"+program).Output()
	packages := strings.Fields(string(output))
	if err != nil || !slices.Contains(packages, module+"client") {
		t.Fatalf("go list: %v: %s", err, output)
	}
	return packages
}

func TestItLinksNeitherSchedNorTheManager(t *testing.T) {
	allowed := []string{"api", "client", "cmd/heddle-kube", "internal/kube", "internal/resource", "internal/sleep", "internal/suggest", "internal/telemetry", "internal/trace", "internal/version"}
	for _, p := range linked(t, "heddle-kube") {
		own, isOwn := strings.CutPrefix(p, module)
		if isOwn && !slices.ContainsFunc(allowed, func(a string) bool { return strings.HasPrefix(own+"/", a+"/") }) || strings.HasPrefix(p, "go.etcd.io/") {
			t.Errorf("heddle-kube links %s", p)
		}
		if strings.HasPrefix(p, "k8s.io/client-go/kubernetes") {
			t.Errorf("heddle-kube links %s, which brings every API group into each cold build", p)
		}
	}
}

func TestHeddleLinksNoClientGo(t *testing.T) {
	for _, p := range linked(t, "heddle") {
		if strings.HasPrefix(p, "k8s.io/client-go") || strings.HasPrefix(p, "k8s.io/api") || strings.HasPrefix(p, module+"internal/kube") {
			t.Errorf("heddle links %s", p)
		}
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"--scheduler-name=Heddle": `--scheduler-name is "Heddle", and must be lower-case`,
		"--node-selector=a=b=c":   `--node-selector "a=b=c" is not a selector`,
		"--lease-duration=1500ms": `--lease-duration is "1.5s", and must be whole seconds`,
		"--concurrency=0":         `--concurrency is "0", and must be 1 or more`,
		"--reason-rate=NaN":       `--reason-rate is "NaN"`,
		"--kube-api-qps=-1":       `--kube-api-qps is "-1"`,
		"run":                     `it takes only flags, not "run"`,
	} {
		if _, err := parseOptions([]string{args}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %s", args, err, want)
		}
	}
}

func TestTheShippedDeploymentsFlagsAreValid(t *testing.T) {
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Args []string } }
			}
		}
	}
	text, err := os.ReadFile("../../deploy/deployment.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &deployment)
	}
	if err != nil {
		t.Fatal(err)
	}
	if o, err := parseOptions(deployment.Spec.Template.Spec.Containers[0].Args); err != nil || !o.elect || o.config == "" {
		t.Errorf("its flags give %+v, %v", o, err)
	}
}
