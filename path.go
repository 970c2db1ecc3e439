// Paths as the system sees them: links and containment.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const maxPathLength = 4096

// place is a path as it is written and as it resolves.
type place struct {
	written string // absolute and clean
	entry   string // the name in its real folder; a link if the last name is one
	real    string
}

func locate(dir, path string) (place, error) {
	if path == "" || len(path) > maxPathLength || strings.ContainsRune(path, 0) {
		return place{}, errors.New("it is empty, too long or holds a NUL")
	}
	if runtime.GOOS == "windows" && !plainWindowsPath(path) {
		//lint:ignore ST1005 Windows is a name
		return place{}, errors.New("Windows would read it as a device, a stream or another name")
	}
	if !filepath.IsAbs(path) {
		path = dir + string(filepath.Separator) + path
	}
	at := place{written: filepath.Clean(path)}
	folder, err := resolve(filepath.Dir(at.written))
	if err != nil {
		return place{}, err
	}
	at.entry = filepath.Join(folder, filepath.Base(at.written))
	at.real, err = resolveFrom(folder, []string{filepath.Base(at.written)}, nil)
	if err != nil {
		return place{}, err
	}
	// Copilot drops "link/.." from the text, while a command follows the link.
	if slices.Contains(pathNames(path), "..") {
		if other, err := resolve(path); err != nil || other != at.real {
			return place{}, errors.New("it has .. after a link")
		}
	}
	return at, nil
}

// plainWindowsPath refuses what Windows reads as something else: streams,
// devices, trailing dots and spaces, and paths relative to a drive.
func plainWindowsPath(path string) bool {
	path = strings.ReplaceAll(path, `\`, "/")
	if len(path) > 2 && path[1:3] == ":/" {
		path = path[3:]
	} else if strings.HasPrefix(path, "/") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool {
		stem, _, _ := strings.Cut(strings.ToLower(name), ".")
		stem = strings.TrimRight(stem, " ")
		return strings.Contains(name, ":") || name != "." && name != ".." && strings.TrimRight(name, ". ") != name ||
			slices.Contains([]string{"con", "prn", "aux", "nul", "conin$", "conout$"}, stem) ||
			len(stem) == 4 && (stem[:3] == "com" || stem[:3] == "lpt") && '0' <= stem[3] && stem[3] <= '9'
	})
}

// resolve follows the links of an absolute path as the system would. Unlike
// filepath.EvalSymlinks it copes with a path, or a link's end, that does not
// exist yet, and follows Windows junctions.
func resolve(path string) (string, error) { return trace(path, nil) }

// trace is resolve, and shows visit each entry on the way with the names that are left.
func trace(path string, visit func(entry string, rest []string)) (string, error) {
	volume := filepath.VolumeName(path)
	return resolveFrom(volume+string(filepath.Separator), pathNames(path[len(volume):]), visit)
}

func resolveFrom(at string, names []string, visit func(string, []string)) (string, error) {
	for links := 0; len(names) > 0; {
		next := filepath.Join(at, names[0])
		names = names[1:]
		if visit != nil {
			visit(next, names)
		}
		info, err := os.Lstat(next)
		if err == nil && info.Mode()&(fs.ModeSymlink|fs.ModeIrregular) != 0 {
			if to, err := os.Readlink(next); err == nil {
				links++
				if links > 40 {
					return "", errors.New("its links form a loop")
				}
				volume := filepath.VolumeName(to)
				if len(to) > len(volume) && os.IsPathSeparator(to[len(volume)]) {
					at = volume + string(filepath.Separator)
				}
				names = append(pathNames(to[len(volume):]), names...)
				continue
			}
		}
		at = next
		if err == nil && runtime.GOOS == "windows" {
			at, err = filepath.EvalSymlinks(next)
			if err != nil { // spells out short names
				return "", err
			}
		}
	}
	return at, nil
}

// within reports whether path is dir or below it. Another letter case counts
// only where the file system says that it is the same folder.
func within(dir, path string) bool {
	if dir == "" || len(path) < len(dir) ||
		len(path) > len(dir) && !os.IsPathSeparator(path[len(dir)]) && !os.IsPathSeparator(dir[len(dir)-1]) {
		return false
	}
	head := path[:len(dir)]
	return head == dir || strings.EqualFold(head, dir) && sameFile(dir, head)
}

// sameFile follows links.
func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func withinAny(dirs []string, path string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(dir, path) })
}

// absolute reads path from dir, and follows no link.
func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// relative names path for people and models: from root if it lies there.
func relative(root, path string) string {
	if !within(root, path) {
		return path
	}
	if names := pathNames(path[len(root):]); len(names) > 0 {
		return strings.Join(names, "/")
	}
	return "."
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func pathNames(path string) []string {
	return strings.FieldsFunc(filepath.ToSlash(path), func(r rune) bool { return r == '/' })
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isFolder(path string) error {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return fmt.Errorf("%q is not a folder that exists", path)
	}
	return nil
}

// readLimited reads a regular file of at most limit bytes.
func readLimited(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a file of at most %d MB", path, limit>>20)
	}
	return os.ReadFile(path)
}

func copyFile(from, to string, mode fs.FileMode) error {
	if mode&fs.ModeSymlink != 0 {
		link, err := os.Readlink(from)
		return cmp.Or(err, os.Symlink(link, to))
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return cmp.Or(err, out.Chmod(mode), out.Close())
}

// homeIn returns the home folder as Copilot finds it. On Windows, Git Bash sets a HOME that it ignores.
func homeIn(getenv func(string) string) string {
	if runtime.GOOS == "windows" {
		return getenv("USERPROFILE")
	}
	return getenv("HOME")
}

// upwards yields path and each folder above it.
func upwards(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := path; yield(at) && at != filepath.Dir(at); {
			at = filepath.Dir(at)
		}
	}
}

// realPath follows the links in path, unless they form a loop.
func realPath(path string) string {
	resolved, _ := resolve(path)
	return cmp.Or(resolved, path)
}

// smallFile returns "" for anything else.
func smallFile(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return ""
	}
	data, _ := os.ReadFile(path)
	return string(data)
}

// realPathFrom reads path from dir as the system would, so a link counts before a .. after it.
func realPathFrom(dir, path string) string {
	if filepath.IsAbs(path) {
		return realPath(path)
	}
	return realPath(dir + string(filepath.Separator) + path)
}
