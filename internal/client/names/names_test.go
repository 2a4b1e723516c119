package names

import (
	"strings"
	"testing"
)

func TestTopic(t *testing.T) {
	for _, c := range []struct{ project, name, want, complaint string }{
		{"p", "orders", "projects/p/topics/orders", ""},
		{"other", "projects/example.com:p/topics/a-b_c.~+%", "projects/example.com:p/topics/a-b_c.~+%", ""},
		{"", "orders", "", "has no project"},
		{"p", "", "", "is not a topic name"},
		{"p", "projects/p/subscriptions/orders", "", "is not a topic name"},
		{"p", "projects/p/topics/a/b", "", "is not a topic name"},
		{"p q", "orders", "", "not a project ID"},
		{"p", "ab", "", "3 to 255"},
		{"p", "google", "", "3 to 255"},
		{"p", "orders\n", "", `"orders\n"`},
		{"p", strings.Repeat("a", 256), "", "3 to 255"},
	} {
		got, err := Topic(c.project, c.name)
		if got != c.want || (err == nil) != (c.complaint == "") || err != nil && !strings.Contains(err.Error(), c.complaint) {
			t.Errorf("Topic(%q, %q) = %q, %v", c.project, c.name, got, err)
		}
	}
}

func FuzzSubscription(f *testing.F) {
	f.Add("p", "orders")
	f.Add("", "projects/p/subscriptions/orders")
	f.Fuzz(func(t *testing.T, project, name string) {
		full, err := Subscription(project, name)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Errorf("the error is not plain text: %q", err)
			}
			return
		}
		if again, err := Subscription(Project(full), ID(full)); err != nil || again != full || !strings.HasSuffix(full, name) {
			t.Errorf("%q gave %q, and its parts %q, %v", name, full, again, err)
		}
	})
}
