// What a command may take of the disk, and getting it back.

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"
)

const diskWatchInterval = 50 * time.Millisecond

// diskRoom is what is free on a file system.
type diskRoom struct{ bytes, files int64 }

type sandboxLimits struct {
	taken   diskRoom // by one command, wherever it writes
	reserve diskRoom // left free in any case

	// The rest bound the reading of a layer, less the folders that stay whole.
	entries   int
	bytes     int64
	fileBytes int64
}

func defaultSandboxLimits(dir string) sandboxLimits {
	free := freeRoom(dir)
	return sandboxLimits{
		taken:     diskRoom{bytes: 32 << 30, files: 2_000_000},
		reserve:   diskRoom{bytes: min(free.bytes/10, 1<<30), files: min(free.files/10, 100_000)},
		entries:   200_000,
		bytes:     1 << 30,
		fileBytes: 64 << 20,
	}
}

// watchDisk calls cancel when the command has taken too much, and stop then says
// so. It asks the file system, which also knows of unreadable folders and of
// deleted files that are still open, but counts the writes of others too.
func (s *sandbox) watchDisk(cancel func()) (stop func() error) {
	before := map[string]diskRoom{s.dir: freeRoom(s.dir), s.view.temp: freeRoom(s.view.temp)}
	var exceeded error
	var watcher sync.WaitGroup
	done := make(chan struct{})
	watcher.Go(func() {
		for running := true; running && exceeded == nil; {
			select {
			case <-done:
				running = false
			case <-time.After(diskWatchInterval):
			}
			for dir, room := range before {
				exceeded = cmp.Or(exceeded, s.limits.check(room, freeRoom(dir)))
			}
		}
		cancel()
	})
	return func() error {
		close(done)
		watcher.Wait()
		return exceeded
	}
}

func (l sandboxLimits) check(before, now diskRoom) error {
	bytes, files := before.bytes-now.bytes, before.files-now.files
	switch {
	// The small amounts let a command tidy up a disk that is short already.
	case bytes > l.taken.bytes || bytes > 1<<20 && now.bytes < l.reserve.bytes:
		return fmt.Errorf("%w: it was filling the disk, with %d MiB so far", errSandboxLimit, bytes>>20)
	case files > l.taken.files || files > 1000 && now.files < l.reserve.files:
		return fmt.Errorf("%w: it was filling the disk, with %d files so far", errSandboxLimit, files)
	}
	return nil
}

// emptyCaches takes back what commands have written outside the workspace and /tmp.
func (s *sandbox) emptyCaches() {
	removeTree(filepath.Join(s.dir, "caches"))
	removeTree(filepath.Join(s.dir, "home"))
	s.folders.furnishHome(filepath.Join(s.dir, "home"))
}

// discardWrites forgets what commands have written to the readable folders that
// hold dirs, and returns those that had any. It is for a settleFunc.
func (s *sandbox) discardWrites(dirs []string) (written []string) {
	for _, given := range s.folders.given[1:] {
		upper := filepath.Join(s.dir, "caches", s.nameFor(given))
		holds := func(dir string) bool { return within(given, dir) && !within(s.view.top, dir) }
		if slices.ContainsFunc(dirs, holds) && entriesExcept(upper, nil) != nil {
			removeTree(upper)
			written = append(written, given)
		}
	}
	return written
}

// removeTree is os.RemoveAll for what a command has made: folders that nobody
// may read, and more levels than a path or our descriptors can hold.
func removeTree(path string) error {
	info, err := os.Lstat(path)
	if err != nil || !info.IsDir() {
		return os.RemoveAll(path)
	}
	os.Chmod(path, 0o700)
	err = os.RemoveAll(path)
	if err == nil {
		return nil
	}
	// Each folder moves up into one flat list before it is emptied.
	list, err := os.MkdirTemp(filepath.Dir(path), "removing-")
	if err != nil {
		return err
	}
	listed := 0
	enlist := func(dir string) error {
		listed++
		return cmp.Or(os.Chmod(dir, 0o700), os.Rename(dir, filepath.Join(list, strconv.Itoa(listed))))
	}
	err = enlist(path)
	for i := 1; i <= listed && err == nil; i++ {
		dir := filepath.Join(list, strconv.Itoa(i))
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() {
				err = cmp.Or(err, enlist(filepath.Join(dir, entry.Name())))
			}
		}
		err = cmp.Or(err, os.RemoveAll(dir))
	}
	return cmp.Or(err, os.Remove(list))
}
