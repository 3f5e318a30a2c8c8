//go:build linux && !race

package main

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	v1 "github.com/heddle-scheduler/heddle/api/heddle/v1"
	"github.com/heddle-scheduler/heddle/client"
)

func TestTheViewFollowsAClusterFromEmptyToBusyAndThroughAnOutage(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	b := c.browser()
	view := b.enter("ui", "manager/admin.yaml")
	for page, text := range map[string]string{"jobs": "No jobs yet", "queues": "default", "partners": "trusts no other", "job?id=7": "Not found", "node?name=n9": "Not found"} {
		b.open(page)
		b.shows("main", text)
	}
	b.open("")
	b.shows("main", "No nodes yet")

	c.agent("n1", "--cpu", "4", "--gpu", "2")
	c.write("queues.yaml", "queues: [{name: default}, {name: research, guaranteed: {cpu: 2}, queues: [{name: vision}]}]")
	c.heddle("queues", "apply", "queues.yaml")
	running := c.submit("--name train --queue research.vision --cpu 3 --mem 1Gi --gpu 1", "echo first; "+hold+"; echo last >&2")
	waiting := c.submit("--name next --cpu 2", "true")
	b.shows("#total-cpu", "3 reserved")
	b.shows("#total-gpu", "1 reserved")
	b.shows("#node-n1", "1 task")
	b.open("queues")
	b.shows("#tree", "research", "vision")
	b.tabTo("#queue-research a")
	b.press(kb.Enter)
	b.shows("h1", "Jobs in research")
	b.counts("#jobs tbody tr", 1)
	b.open("job?id=" + waiting)
	b.shows("#reason", "Why it waits", c.job(waiting).Reason[:20])
	b.fitsAPhone("", "node?name=n1", "queues", "jobs", "partners", "job?id="+waiting, "job?id="+running)
	b.shows("#log pre", "first")
	b.shows("#uses", "CPU", "Memory")
	b.shows("#rank-0", "running", "n1")

	c.manager.kill()
	b.shows("#alert", "Not updated since")
	b.shows("#state", "running")
	b.open("job?id=" + running)
	b.shows("#failure", "The cluster does not answer")
	c.manager.start()
	b.shows("#state", "running")
	c.release()
	b.shows("#log pre .stderr", "last")
	b.shows("#state", "succeeded")
	c.heddle("wait", waiting)

	b.open("")
	b.counts("#chart-cpu canvas", 1)
	var backgrounds []string
	for _, scheme := range []string{"light", "dark"} {
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}))
		backgrounds = append(backgrounds, b.value("getComputedStyle(document.body).backgroundColor"))
	}
	if backgrounds[0] == backgrounds[1] {
		t.Errorf("light and dark have the backgrounds %q", backgrounds)
	}
	view.stop(syscall.SIGTERM)
	b.shows("#alert", "heddle ui does not answer")
}

func TestTheViewWorksByKeyboardAndShowsTextAsText(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	const markup = `<img src=x onerror="window.ran=1"></pre><script>window.ran=1</script>`
	c.agent("n1", "--cpu", "1")
	admin := must(client.New(c.config()))
	defer admin.Close()
	for i := range 60 {
		spec := &v1.JobSpec{Name: fmt.Sprint("filler-", i), WaitForNodes: true, Groups: []*v1.Group{{Command: []string{"true"}, Resources: map[string]float64{"cpu": 64}}}}
		must(admin.Submit(t.Context(), &v1.SubmitJobRequest{Spec: spec}))
	}
	id := c.heddle("submit", "--name", markup, "--", "sh", "-c", `printf '%s\n\033[31m10%%\r\033[K' "$0"; until [ -e seen ]; do sleep 0.05; done; printf '99%%\033(B\033[0m \377\n'; `+hold, markup)
	b := c.browser()
	b.enter("ui", "manager/admin.yaml")
	b.tabTo(`nav a[href="jobs"]`)
	b.press(kb.Enter)
	b.counts("#jobs tbody tr", 50)
	b.shows("#jobs tbody tr", markup)
	b.tabTo("#next")
	b.press(kb.Enter)
	b.counts("#jobs tbody tr", 11)
	// Unlike a keyboard, chromedp also types a key that the page has taken.
	b.press("/", kb.Backspace, "ONERROR")
	b.counts("#jobs tbody tr", 1)
	b.tabTo("a.job")
	b.press(kb.Enter)
	b.shows("h1", markup)
	b.shows("#details", markup)
	b.shows("#log pre", markup+"\n10%")
	c.write("seen", "")
	b.shows("#log pre", markup+"\n99% \ufffd\n")
	b.holds(`!window.ran && !document.querySelector("main img, main script")`)

	b.tabTo("#cancel")
	b.press(kb.Enter)
	b.holds(`document.activeElement.textContent == "Keep it"`)
	b.press(kb.Enter)
	b.holds(`!document.querySelector("#confirm").open`)
	if state := c.job(id).State; state != "running" {
		t.Errorf("a job that was to be kept is %s", state)
	}
	b.press(kb.Enter, "\t", kb.Enter)
	b.shows("#state", "cancelled")
	b.holds(`document.activeElement.id == "main"`)
	b.open("jobs?q=1")
	b.shows("#jobs tbody tr", "filler-0")

	c.try("run", "--array", "0-59", "--cpu", "0.1", "--", "sh", "-c", `echo "I am $HEDDLE_RANK"; [ $HEDDLE_RANK != 57 ]`)
	b.open("job?id=62")
	b.shows("#log pre", "I am 57")
}

func TestTheViewHasItsUsersRightsAndShowsRolloutsAndPartners(t *testing.T) {
	t.Parallel()
	east := newFederation(t, "home", []string{"east", "west"})[0]
	east.heddle("shims", "add", "kube")
	east.write("ada.yaml", east.heddle("users", "add", "ada"))
	id := east.submitService("echo private; "+hold, "--cpu", "0.1", "-n", "2")
	defer east.cancelService(id)
	b := east.browser()
	b.enter("ui", "manager/admin.yaml")
	b.open("partners")
	b.shows("#shim-kube", "kube")
	b.shows("#peer-west", "CPU")
	b.open("job?id=" + id)
	b.shows("#log pre", "private")
	east.heddle("rollout", id, "--env", "V=2")
	b.shows("#rollout", "Rollout 1", "committed")

	b.enter("ada", "ada.yaml")
	b.open("job?id=" + id)
	b.shows("main", "Only admin or an admin can read it")
	b.holds(`!document.body.textContent.includes("private") && !document.querySelector("#cancel")`)
	b.value(fmt.Sprintf(`Promise.all([fetch("cancel?id=%s", {method: "POST"}), fetch("log?id=%[1]s")]).then(all => window.got = all.map(r => r.status).join())`, id))
	b.holds(`window.got == "403,403"`)

	_, address := east.router("front")
	east.through("manager/admin.yaml", address)
	b.enter("routed", "config-admin.yaml/heddle/config.yaml")
	b.shows("#cards", "east/n1", "west/n1")
	b.open("jobs")
	b.do(chromedp.Click("a.job"))
	b.shows("#log pre", "private")
}
