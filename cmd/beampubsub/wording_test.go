package main

import (
	"errors"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
)

func TestEveryRewordedPhraseIsInTheLibrary(t *testing.T) {
	var literals strings.Builder
	root := os.DirFS("../..")
	for _, dir := range []string{"connector", "internal", "pipelines"} {
		err := fs.WalkDir(root, dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			code, err := fs.ReadFile(root, path)
			var s scanner.Scanner
			s.Init(token.NewFileSet().AddFile(path, -1, len(code)), code, nil, 0)
			for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
				if kind == token.STRING {
					literals.WriteString(text)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for entry := range flagWords {
		// A transform's name may get its colon elsewhere.
		if all := literals.String(); !strings.Contains(all, entry) && !strings.Contains(all, `"`+strings.TrimSuffix(entry, ": ")+`"`) {
			t.Errorf("the library no longer says %q: mend or delete its entry in flagWords", entry)
		}
	}
}

func TestOptionsBecomeFlagsAndUsersTextStays(t *testing.T) {
	const users = `"a \" source.MaxLease" of projects/p/topics/sink.Linger in archive.FileBytes/a, sink.Linger.txt, "cut short: sink.Linger`
	for text, want := range map[string]string{
		"sink.Write: sink.Linger: keep it within sink.DeliveryTimeout.": "--linger: keep it within --delivery-timeout.",
		`waited for "a" (pipelines.Wait): source.SchemaOf`:              `waited for "a" (--wait): source.SchemaOf`,
		"use pipelines.AtStop(pipelines.FireWindows)":                   "use --at-stop fire",
		users: users,
	} {
		if got := inFlags(text); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestLogLinesNameFlags(t *testing.T) {
	for _, format := range []logFormat{textLog, jsonLog} {
		var out strings.Builder
		a := &app{console: progress.NewConsole(&out), logFormat: format}
		a.logger().Warn("raise source.MaxLease", "error", errors.New("use pipelines.Wait"), "key", "sink.Linger")
		a.console.Flush(time.Minute)
		for _, want := range []string{"raise --max-lease", "use --wait", "sink.Linger"} {
			if !strings.Contains(out.String(), want) {
				t.Errorf("the %s log lacks %q: %s", format, want, out.String())
			}
		}
	}
}
