// Package browser drives a headless Chromium for tests, over a pipe.
//
// The libraries for its protocol would each add more than a minute of compiling to CI, for a few calls.
package browser

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"
)

const patience = time.Minute

// A Tab is the one page of a browser that ends with the test.
type Tab struct {
	// Requests are the addresses that the page has asked for, and Errors what it has logged as errors, as of the latest call.
	Requests, Errors []string

	t       testing.TB
	to      *os.File
	from    *os.File
	replies *bufio.Reader
	session string
	calls   int
}

type params = map[string]any

// Open starts a browser. Without Chromium the test is skipped, or fails where the environment variable CI is set.
func Open(t testing.TB) *Tab {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("this test needs chromium on the PATH")
	}
	check(t, err)
	commands, to, err := os.Pipe()
	check(t, err)
	from, replies, err := os.Pipe()
	check(t, err)
	// Its helper processes may write to the profile for a moment after it has ended, which t.TempDir would fail on.
	profile, err := os.MkdirTemp("", "beampubsub-chromium-")
	check(t, err)
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	cmd.ExtraFiles = []*os.File{commands, replies}
	check(t, cmd.Start())
	_, _ = commands.Close(), replies.Close()
	t.Cleanup(func() {
		_ = to.Close() // It ends with its pipe.
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_, _, _ = cmd.Wait(), from.Close(), os.RemoveAll(profile)
	})

	tab := &Tab{t: t, to: to, from: from, replies: bufio.NewReader(from)}
	target := call[struct{ TargetID string }](tab, "Target.createTarget", params{"url": "about:blank"})
	tab.session = call[struct{ SessionID string }](tab, "Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}).SessionID
	for _, domain := range []string{"Network", "Log"} {
		call[struct{}](tab, domain+".enable", nil)
	}
	return tab
}

// Visit loads a page in a window so many pixels wide, in the colour scheme "light" or "dark".
func (b *Tab) Visit(url string, width int, scheme string) {
	b.t.Helper()
	call[struct{}](b, "Emulation.setDeviceMetricsOverride", params{"width": width, "height": 200, "deviceScaleFactor": 1, "mobile": false})
	call[struct{}](b, "Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": scheme}}})
	if failure := call[struct{ ErrorText string }](b, "Page.navigate", params{"url": url}).ErrorText; failure != "" {
		b.t.Fatalf("%s: %s", url, failure)
	}
	b.Await(`document.readyState == "complete"`)
}

// Await waits until a JavaScript expression is true.
func (b *Tab) Await(condition string) {
	b.t.Helper()
	Eval[bool](b, `new Promise(done => { const look = () => (`+condition+`) ? done(true) : setTimeout(look, 20); look() })`)
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](b *Tab, expression string) T {
	b.t.Helper()
	reply := call[struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}](b, "Runtime.evaluate", params{"expression": expression, "returnByValue": true, "awaitPromise": true})
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// call sends one command, and notes the events that come before its reply.
func call[T any](b *Tab, method string, arguments params) (result T) {
	b.t.Helper()
	b.calls++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  params `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.calls, method, arguments, b.session})
	check(b.t, err)
	_, err = b.to.Write(append(command, 0))
	check(b.t, err)
	check(b.t, b.from.SetReadDeadline(time.Now().Add(patience)))
	for {
		text, err := b.replies.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("Chromium did not answer %s: %v", command, err)
		}
		var reply struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Level, Text string }
			}
		}
		check(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		switch {
		case reply.Method == "Network.requestWillBeSent":
			b.Requests = append(b.Requests, reply.Params.Request.URL)
		case reply.Params.Entry.Level == "error":
			b.Errors = append(b.Errors, reply.Params.Entry.Text)
		case reply.ID != b.calls:
		case reply.Error != nil:
			b.t.Fatalf("%s: %s", command, reply.Error)
		default:
			check(b.t, json.Unmarshal(reply.Result, &result))
			return result
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
