//! The keywords that read a number from a buffer.

use super::Parsed;
use super::draft::Draft;
use super::values::{items, negation, number, unknown, word_and_rest};
use crate::condition::Relation;
use crate::program::{Arithmetic, Asn1Faults, ByteOrder, Op, Operand, Origin, Read, Test, VARIABLES};

fn arithmetic(sign: &str) -> Parsed<Arithmetic> {
    Ok(match sign {
        "+" => |left, right| Some(left.wrapping_add(right)),
        "-" => |left, right| Some(left.wrapping_sub(right)),
        "*" => |left, right| Some(left.wrapping_mul(right)),
        "/" => u64::checked_div,
        "<<" => |left, right| Some(left.unbounded_shl(right.min(64) as u32)),
        ">>" => |left, right| Some(left.unbounded_shr(right.min(64) as u32)),
        _ => return unknown(sign),
    })
}

/// Takes an option that all the `byte_` keywords have.
fn read_option(read: &mut Read, word: &str, rest: &str) -> Parsed {
    match (word, &*rest.to_ascii_lowercase()) {
        ("relative", "") => read.is_relative = true,
        ("big" | "little" | "dce", "") => read_option(read, "endian", word)?,
        ("endian", "big") => read.byte_order = ByteOrder::Big,
        ("endian", "little") => read.byte_order = ByteOrder::Little,
        ("endian", "dce") => read.byte_order = ByteOrder::OfMessage,
        ("string", "") => read.radix = read.radix.or(Some(0)),
        ("string", radix) => read_option(read, radix, "")?,
        ("dec", "") => read.radix = Some(10),
        ("hex", "") => read.radix = Some(16),
        ("oct", "") => read.radix = Some(8),
        ("bitmask", _) => read.mask = Some(number(rest)?),
        ("multiplier", _) => read.multiplier = Some(number(rest)?),
        ("align", "" | "4") => read.alignment = Some(4),
        ("align", "2") => read.alignment = Some(2),
        _ => return unknown(word),
    }
    Ok(())
}

impl Draft<'_> {
    /// Completes `read` with its length and offset, and returns its section.
    fn place(&mut self, read: &mut Read, len: &str, offset: &str) -> Parsed<usize> {
        let section = self.home(read.is_relative);
        (read.len, read.offset) = (self.operand(len, section)?, self.operand(offset, section)?);
        let most = if read.radix.is_some() { 23 } else { 8 };
        match read.len {
            Operand::Number(len) if !(0..=most).contains(&len) => {
                Err(format!("it can read from 0 to {most} bytes, not {len}"))
            }
            _ => Ok(section),
        }
    }

    /// A value of up to 64 bits, or a variable.
    fn wide_operand(&mut self, text: &str, section: usize) -> Parsed<Operand> {
        number::<u64>(text)
            .map(|number| Operand::Number(number as i64))
            .or_else(|_| self.operand(text, section))
    }

    pub(super) fn add_test(&mut self, value: &str) -> Parsed {
        let (items, mut read) = (items(value).collect::<Vec<&str>>(), Read::default());
        let [len, sign, value, offset, options @ ..] = &items[..] else {
            return Err("it must be `BYTES, OPERATOR, VALUE, OFFSET`".into());
        };
        options
            .iter()
            .map(|option| word_and_rest(option))
            .try_for_each(|(word, rest)| read_option(&mut read, &word, rest))?;
        read.is_open = true;
        let (section, (is_negated, sign)) = (self.place(&mut read, len, offset)?, negation(sign));
        let test = match sign {
            "&" => Test::And,
            "^" => Test::Xor,
            _ => Relation::named(if sign.is_empty() { "=" } else { sign })
                .map_or_else(|| unknown(sign), |relation| Ok(Test::Is(relation)))?,
        };
        let value = self.wide_operand(value, section)?;
        self.push(section, Op::Test { read, test, is_negated, value });
        Ok(())
    }

    /// Its words are separated by commas or by spaces.
    pub(super) fn add_asn1(&mut self, value: &str) -> Parsed {
        let mut faults = Asn1Faults::default();
        let mut offset: i64 = 0;
        let mut is_relative = false;
        let mut words = value.split([',', ' ', '\t']).filter(|word| !word.is_empty());
        while let Some(word) = words.next().map(str::to_ascii_lowercase) {
            match &*word {
                "bitstring_overflow" => faults.in_bit_string = true,
                "double_overflow" => faults.in_real = true,
                "oversize_length" => faults.longest = Some(number(words.next().unwrap_or_default())?),
                "absolute_offset" | "relative_offset" => {
                    is_relative = word == "relative_offset";
                    offset = number::<i32>(words.next().unwrap_or_default())?.into();
                }
                _ => return unknown(&word),
            }
        }
        if faults == Asn1Faults::default() {
            return Err("it names no fault to look for".into());
        }
        self.push(self.home(is_relative), Op::Asn1 { faults, offset, is_relative });
        Ok(())
    }

    pub(super) fn add_jump(&mut self, value: &str) -> Parsed {
        let (items, mut read) = (items(value).collect::<Vec<&str>>(), Read::default());
        let [len, offset, options @ ..] = &items[..] else { return Err("it must be `BYTES, OFFSET`".into()) };
        let (mut origin, mut further) = (Origin::Number, 0);
        for (word, rest) in options.iter().map(|option| word_and_rest(option)) {
            match &*word {
                "from_beginning" => origin = Origin::Beginning,
                "from_end" => origin = Origin::End,
                "post_offset" => further = number::<i32>(rest)?.into(),
                _ => read_option(&mut read, &word, rest)?,
            }
        }
        let section = self.place(&mut read, len, offset)?;
        self.push(section, Op::Jump { read, origin, further });
        Ok(())
    }

    fn add_variable(
        &mut self,
        section: usize,
        name: &str,
        read: Read,
        then: Option<(Arithmetic, Operand)>,
    ) -> Parsed {
        if self.variables.len() == VARIABLES {
            return Err(format!("a rule can have {VARIABLES} variables"));
        }
        self.push(section, Op::Extract { read, then, variable: self.variables.len() as u8 });
        self.variables.push((name.into(), section));
        Ok(())
    }

    pub(super) fn add_extract(&mut self, value: &str) -> Parsed {
        let (items, mut read) = (items(value).collect::<Vec<&str>>(), Read::default());
        let [len, offset, name, options @ ..] = &items[..] else {
            return Err("it must be `BYTES, OFFSET, NAME`".into());
        };
        options
            .iter()
            .map(|option| word_and_rest(option))
            .try_for_each(|(word, rest)| read_option(&mut read, &word, rest))?;
        let section = self.place(&mut read, len, offset)?;
        self.add_variable(section, name, read, None)
    }

    pub(super) fn add_math(&mut self, value: &str) -> Parsed {
        const NEEDED: [&str; 5] = ["bytes", "offset", "oper", "rvalue", "result"];
        let (mut read, mut parts) = (Read::default(), [None; 5]);
        for (word, rest) in items(value).map(word_and_rest) {
            match NEEDED.iter().position(|needed| *needed == word) {
                Some(index) => parts[index] = Some(rest),
                None => read_option(&mut read, &word, rest)?,
            }
        }
        let [Some(len), Some(offset), Some(sign), Some(right), Some(name)] = parts else {
            return Err(format!("it needs {}", NEEDED.join(", ")));
        };
        let section = self.place(&mut read, len, offset)?;
        let then = (arithmetic(sign)?, self.wide_operand(right, section)?);
        self.add_variable(section, name, read, Some(then))
    }
}
