//go:build linux && !race

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

// browser is one Chromium tab. Its test fails if a page throws, breaks its content policy, or asks anything but loopback.
type browser struct {
	c   *cluster
	ctx context.Context
	// root is the address of the first page of the view that was opened last.
	root string
}

func (c *cluster) browser() *browser {
	path, err := exec.LookPath("chromium")
	require(c.T, err == nil, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(patience),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, quit := chromedp.NewContext(allocator)
	requests, messages := chromedp.Events(ctx, network.RequestWillBeSent), chromedp.Console(ctx)
	var listeners sync.WaitGroup
	listeners.Go(func() {
		for e, err := range requests {
			if err == nil && !strings.HasPrefix(e.Request.URL, "http://127.0.0.1:") && !strings.HasPrefix(e.Request.URL, "data:") {
				c.Errorf("a page has asked for %s", e.Request.URL)
			}
		}
	})
	listeners.Go(func() {
		for m, err := range messages {
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && m.Source != "network") {
				c.Errorf("the browser's console has: %s", m.Text)
			}
		}
	})
	c.Cleanup(func() { quit(); release(); listeners.Wait() })
	return &browser{c: c, ctx: ctx}
}

// links returns what `heddle ui` has printed, once there are that many.
func (d *daemonProcess) links(count int) (links []string) {
	d.c.until("the view prints a link", func() bool {
		links = regexp.MustCompile(`(?m)^http://\S+$`).FindAllString(string(must(os.ReadFile(d.log))), -1)
		return len(links) >= count
	})
	return links
}

// enter starts a view with a configuration, and opens its link.
func (b *browser) enter(name, config string) *daemonProcess {
	d := b.c.daemon(name, "ui", "--config", config)
	link := d.links(1)[0]
	b.root, _, _ = strings.Cut(link, "?")
	b.do(chromedp.Navigate(link))
	return d
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.c.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if err := chromedp.Do(ctx, actions...); err != nil {
		b.c.Fatal(err)
	}
}

func (b *browser) open(page string) {
	b.c.Helper()
	b.do(chromedp.Navigate(b.root + page))
}

// press sends keys to whatever has the focus.
func (b *browser) press(keys ...string) {
	b.c.Helper()
	for _, key := range keys {
		b.do(chromedp.KeyEvent(key))
	}
}

// value is "" while the page cannot give one, as between two pages.
func (b *browser) value(expression string) string {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
	return value
}

// holds waits until the page has its scripts, and an expression is true.
func (b *browser) holds(expression string) {
	b.c.Helper()
	defer func() {
		if b.c.Failed() {
			b.c.Logf("the page has %.3000q", b.value("document.body.innerText"))
		}
	}()
	b.c.until(expression, func() bool { return b.value(`document.readyState == "complete" && Boolean(`+expression+")") == "true" })
}

// shows waits until an element has each of the texts.
func (b *browser) shows(selector string, texts ...string) {
	b.c.Helper()
	for _, text := range texts {
		b.holds(fmt.Sprintf("document.querySelector(%q)?.textContent.includes(%q)", selector, text))
	}
}

func (b *browser) counts(selector string, count int) {
	b.c.Helper()
	b.holds(fmt.Sprintf("document.querySelectorAll(%q).length == %d", selector, count))
}

// tabTo presses Tab until an element has the focus.
func (b *browser) tabTo(selector string) {
	b.c.Helper()
	for range 200 {
		if b.press("\t"); b.value(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			return
		}
	}
	b.c.Fatalf("Tab never reaches %s", selector)
}

// fitsAPhone opens pages in a narrow window, where none may scroll sideways.
func (b *browser) fitsAPhone(pages ...string) {
	b.c.Helper()
	b.do(chromedp.EmulateViewport(360, 740))
	if wide := slices.DeleteFunc(pages, func(page string) bool {
		b.open(page)
		return b.value("document.documentElement.scrollWidth <= innerWidth") == "true"
	}); len(wide) > 0 {
		b.c.Errorf("%q are wider than the window", wide)
	}
	b.do(chromedp.ResetViewport())
}
