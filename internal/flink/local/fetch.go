package local

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Flink's makers publish flink-dist in this Python package, but not to Maven.
const flinkRequirement = "apache-flink-libraries==1.20.3 --hash=sha256:f07f07a46bb272c1e851379ed92105928367019db31240091a5367fc92800289"

// libFolder is named so that the job server does not upload its 175 MB of class path with
// every job: Beam skips paths with these words, and the cluster has the same jars anyway.
const libFolder = "gradle/wrapper"

var (
	//go:embed jars.lock
	lock string
	//go:embed Loopback.java
	launcher string
)

// Fetch returns the folder with the cluster's classes, and fills it first if it
// is not in cache, which is by default in the user's cache directory.
func Fetch(ctx context.Context, cache string) (lib string, err error) {
	if cache == "" {
		if cache, err = os.UserCacheDir(); err != nil {
			return "", fmt.Errorf("%w: name a directory with --cache", err)
		}
		cache = filepath.Join(cache, "beampubsub")
	}
	if cache, err = filepath.Abs(cache); err != nil {
		return "", err
	}
	home := filepath.Join(cache, fmt.Sprintf("flink-%.6x", sha256.Sum256([]byte(flinkRequirement+lock+launcher))))
	lib = filepath.Join(home, libFolder)
	if _, err := os.Stat(lib); err == nil {
		return lib, require("Flink", java)
	}
	if err := require("the first start, which fetches Flink and Beam,", java, javac, maven, pip); err != nil {
		return "", err
	}

	slog.Info("fetching Flink and Beam (280 MB, once)", "into", home)
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	// The folder gets its name only when whole, so an interrupted fetch is never used.
	partial := filepath.Join(work, "home")
	if err := os.MkdirAll(filepath.Join(partial, libFolder), 0o755); err != nil {
		return "", err
	}
	for _, step := range []func(ctx context.Context, work, lib string) error{fetchBeam, compileLauncher, fetchFlink} {
		if err := step(ctx, work, filepath.Join(partial, libFolder)); err != nil {
			return "", err
		}
	}
	if err := os.Rename(partial, home); err != nil && !errors.Is(err, os.ErrExist) { // a concurrent fetch may win
		return "", err
	}
	return lib, nil
}

func compileLauncher(ctx context.Context, work, lib string) error {
	if err := write(filepath.Join(work, "Loopback.java"), launcher); err != nil {
		return err
	}
	return javac.run(ctx, work, "--release", "11", "-proc:none", "-classpath", filepath.Join(lib, "*"), "-d", lib, "Loopback.java")
}

// A jar is one line of jars.lock.
type jar struct{ group, artifact, version, sha256 string }

func lockedJars() []jar {
	var jars []jar
	for line := range strings.Lines(lock) {
		if fields := strings.Fields(strings.ReplaceAll(line, ":", " ")); !strings.HasPrefix(line, "#") {
			jars = append(jars, jar{fields[0], fields[1], fields[2], fields[3]})
		}
	}
	return jars
}

func (j jar) path(repository, extension string) string {
	return filepath.Join(repository, strings.ReplaceAll(j.group, ".", "/"), j.artifact, j.version, j.artifact+"-"+j.version+extension)
}

func (j jar) coordinates() string {
	return fmt.Sprintf("<groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version>", j.group, j.artifact, j.version)
}

// fetchBeam has Maven download the locked jars, one at a time, and nothing else. Beam's POMs
// import hundreds of others, so Maven finds an empty POM for each jar already in a private
// repository. Naming the jars as build extensions needs no plugin, which would bring its own.
func fetchBeam(ctx context.Context, work, lib string) error {
	const project = "<project><modelVersion>4.0.0</modelVersion>%s</project>"
	repository := filepath.Join(work, "repository")
	jars := lockedJars()
	var extensions string
	for _, j := range jars {
		extensions += "<extension>" + j.coordinates() + "</extension>"
		if err := write(j.path(repository, ".pom"), fmt.Sprintf(project, j.coordinates())); err != nil {
			return err
		}
	}
	pom := jar{group: "local", artifact: "fetch", version: "0"}.coordinates() +
		"<packaging>pom</packaging><build><extensions>" + extensions + "</extensions></build>"
	if err := write(filepath.Join(work, "pom.xml"), fmt.Sprintf(project, pom)); err != nil {
		return err
	}
	if err := maven.run(ctx, work, "--batch-mode", "--quiet", "-Dmaven.repo.local="+repository, "-Dmaven.artifact.threads=1", "validate"); err != nil {
		return err
	}
	for _, j := range jars {
		if err := j.install(repository, lib); err != nil {
			return err
		}
	}
	return nil
}

func (j jar) install(repository, lib string) error {
	file := j.path(repository, ".jar")
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(content)); got != j.sha256 {
		return fmt.Errorf("%s has SHA-256 %s, but jars.lock says %s: check Maven's mirror", filepath.Base(file), got, j.sha256)
	}
	return os.Rename(file, filepath.Join(lib, filepath.Base(file)))
}

// fetchFlink has pip download Flink and check its hash, and unpacks the runtime and its logger.
func fetchFlink(ctx context.Context, work, lib string) error {
	if err := write(filepath.Join(work, "requirements.txt"), flinkRequirement); err != nil {
		return err
	}
	if err := pip.run(ctx, work, "download", "--quiet", "--no-deps", "--no-cache-dir", "--require-hashes", "--requirement", "requirements.txt"); err != nil {
		return err
	}
	archives, _ := filepath.Glob(filepath.Join(work, "apache*.tar.gz"))
	if len(archives) != 1 {
		return fmt.Errorf("pip left %d archives of Flink, not one", len(archives))
	}
	file, err := os.Open(archives[0])
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for archive := tar.NewReader(unzipped); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if strings.Contains(entry.Name, "/deps/lib/flink-dist-") || strings.Contains(entry.Name, "/deps/lib/log4j-") {
			if err := copyTo(filepath.Join(lib, path.Base(entry.Name)), archive); err != nil {
				return err
			}
		}
	}
}

func write(file, content string) error { return copyTo(file, strings.NewReader(content)) }

func copyTo(file string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	return errors.Join(err, out.Close())
}
